package cli

import "github.com/spf13/cobra"

func templateCommand(dataDir *string) *cobra.Command {
	cmd := &cobra.Command{Use: "template", Short: "Build templates, read their logs, roll them back and share them"}
	cmd.AddCommand(templateBuildCommand(dataDir), templateLogsCommand(dataDir), revisionsCommand(dataDir), rollbackCommand(dataDir))
	cmd.AddCommand(templatePushCommand(dataDir), templatePullCommand(dataDir))
	return cmd
}
