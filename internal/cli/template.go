package cli

import "github.com/spf13/cobra"

func templateCommand(dataDir *string) *cobra.Command {
	cmd := &cobra.Command{Use: "template", Short: "Build templates, read their logs and roll them back"}
	cmd.AddCommand(templateBuildCommand(dataDir), templateLogsCommand(dataDir), revisionsCommand(dataDir), rollbackCommand(dataDir))
	return cmd
}
