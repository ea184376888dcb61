// Command coppice-guest is the agent inside each sandbox.
package main

import (
	"fmt"
	"os"

	"coppice.dev/coppice/internal/guest"
)

func main() {
	listener, jobs, err := enter()
	if err == nil {
		err = guest.Serve(listener, jobs)
	}
	fmt.Fprintln(os.Stderr, "coppice-guest:", err)
	os.Exit(1)
}
