package cli

import "github.com/spf13/cobra"

// PLACEHOLDER
func syncCommand(*string) *cobra.Command { return &cobra.Command{Use: "sync"} }
