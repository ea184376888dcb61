package cli

import (
	"cmp"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/duration"
)

func listCommand(dataDir *string) *cobra.Command {
	to := &target{dataDir: dataDir}
	var tags []string
	cmd := &cobra.Command{
		Use:     "list",
		Short:   "List running and paused sandboxes, with their tags",
		Long:    "List running and paused sandboxes as E2B clients see them, newest first. `coppice get` shows every object.",
		Example: "  coppice list\n  coppice list --tag trial --tag gpu",
		Args:    argumentsAsInUse(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			gateway, err := to.gateway()
			if err != nil {
				return err
			}
			table := tabwriter.NewWriter(cmd.OutOrStdout(), 0, 0, 3, ' ', 0)
			_, _ = fmt.Fprintln(table, "ID\tSTATE\tTEMPLATE\tAGE\tTAGS")
			for query := (url.Values{"tag": tags}); ; {
				var page []sandboxDetails
				header, err := gateway.exchange(cmd.Context(), http.MethodGet, "/v2/sandboxes?"+query.Encode(), nil, &page)
				if err != nil {
					return err
				}
				for _, s := range page {
					age := duration.HumanDuration(time.Since(s.StartedAt))
					_, _ = fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\n", s.SandboxID, s.State, s.TemplateID, age, printable(cmp.Or(strings.Join(s.Tags, ","), "<none>")))
				}
				if query.Set("nextToken", header.Get("X-Next-Token")); query.Get("nextToken") == "" {
					return table.Flush()
				}
			}
		},
	}
	cmd.Flags().StringSliceVar(&tags, "tag", nil, "show only those with this `TAG`; if repeated, with all of them")
	to.addGatewayFlags(cmd.Flags())
	return cmd
}
