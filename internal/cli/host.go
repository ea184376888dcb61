package cli

import "github.com/spf13/cobra"

// hostCommands are the commands that act on this machine.
func hostCommands(dataDir *string) []*cobra.Command {
	return nil
}
