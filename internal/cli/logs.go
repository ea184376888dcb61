package cli

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
)

type logEntry struct {
	Timestamp time.Time
	Level     string
	Message   string
	Fields    map[string]string
}

func logsCommand(dataDir *string) *cobra.Command {
	to := &target{dataDir: dataDir}
	cmd := &cobra.Command{
		Use:     "logs NAME",
		Short:   "Print a sandbox's log",
		Long:    "Print what the host has kept of a sandbox's log, oldest first, given the sandbox's name or id.",
		Example: "  coppice logs demo",
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) != 1 {
				return fmt.Errorf("give one sandbox and not %d, as in `coppice logs demo`", len(args))
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			gateway, err := to.gateway()
			if err != nil {
				return err
			}
			var reply struct{ LogEntries []logEntry }
			err = to.withSandboxID(cmd.Context(), args[0], func(id string) error {
				return gateway.get(cmd.Context(), id, fmt.Sprint("/logs?limit=", math.MaxInt32), &reply)
			})
			if err != nil {
				return err
			}
			for _, entry := range reply.LogEntries {
				if _, err := fmt.Fprintln(cmd.OutOrStdout(), entry); err != nil {
					return err
				}
			}
			return nil
		},
	}
	to.addObjectFlags(cmd.Flags())
	to.addGatewayFlags(cmd.Flags())
	return cmd
}

func (e logEntry) String() string {
	line := fmt.Sprintf("%s %-5s %s", e.Timestamp.UTC().Format("2006-01-02T15:04:05.000Z"), printable(e.Level), printable(e.Message))
	for _, name := range slices.Sorted(maps.Keys(e.Fields)) {
		line += fmt.Sprintf(" %s=%q", printable(name), e.Fields[name])
	}
	return line
}

// printable keeps a sandbox's text from forging lines or driving the operator's terminal.
func printable(text string) string {
	if strings.ContainsFunc(text, func(r rune) bool { return !strconv.IsPrint(r) }) {
		return strconv.Quote(text)
	}
	return text
}
