// Command coppice is the daemon and its command line. It is not offered to
// other programs.
package main

import (
	"fmt"
	"os"

	"coppice.dev/coppice/internal/bucket"
	"coppice.dev/coppice/internal/cli"
	"coppice.dev/coppice/internal/diskimage"
	"coppice.dev/coppice/internal/manifests"
)

func main() {
	// The daemon runs its own program under these names.
	switch os.Args[0] {
	case bucket.LauncherName:
		exit(bucket.Launch(os.Args[1:]))
	case diskimage.ChildName:
		os.Exit(diskimage.Child())
	case manifests.ChildName:
		os.Exit(manifests.Child())
	default:
		os.Exit(cli.Main())
	}
}

func exit(err error) {
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}
