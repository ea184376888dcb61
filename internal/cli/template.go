package cli

import "github.com/spf13/cobra"

// PLACEHOLDER
func templateCommand(*string) *cobra.Command { return &cobra.Command{Use: "template"} }
