// Command coppice-guest is the agent inside each sandbox.
package main

import (
	"fmt"
	"os"
)

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "coppice-guest:", err)
		os.Exit(1)
	}
}
