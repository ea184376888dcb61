// Command coppice is the daemon and its command line. It is not offered to
// other programs.
package main

import (
	"os"

	"coppice.dev/coppice/internal/cli"
)

func main() {
	os.Exit(cli.Main())
}
