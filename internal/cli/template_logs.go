package cli

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"

	"github.com/spf13/cobra"

	v1 "coppice.dev/coppice/apis/v1"
	"coppice.dev/coppice/internal/hostapi"
)

func templateLogsCommand(dataDir *string) *cobra.Command {
	to := &target{dataDir: dataDir}
	cmd := &cobra.Command{
		Use:     "logs NAME [BUILD]",
		Short:   "Print the log of a template's build",
		Long:    "Print the log of a template's latest build, or of the one with this id, and follow it until the build ends.",
		Example: "  coppice template logs app",
		Args:    argumentsAsInUse(1, 2),
		RunE: func(cmd *cobra.Command, args []string) error {
			gateway, err := to.gateway()
			if err != nil {
				return err
			}
			name, id := templateNameIn(args[0]), append(args, "")[1]
			var builds []hostapi.Build
			if err := gateway.call(cmd.Context(), http.MethodGet, "/templates/builds?template="+url.QueryEscape(name), nil, &builds); err != nil {
				return err
			}
			for _, build := range builds {
				if strings.HasPrefix(build.ID, id) {
					_, err = gateway.followBuild(cmd.Context(), build.ID, cmd.OutOrStdout())
					return err
				}
			}
			if id != "" {
				return fmt.Errorf("the host keeps no build %q of a template %q: leave the id out for the latest", id, name)
			}
			return fmt.Errorf("the host keeps no build of a template %q: `coppice get templates` shows which there are, and their state", name)
		},
	}
	to.addGatewayFlags(cmd.Flags())
	return cmd
}

// templateNameIn accepts a name as apply and get print it.
func templateNameIn(argument string) string {
	return strings.TrimPrefix(strings.TrimPrefix(argument, "template/"), "template."+v1.GroupVersion.Group+"/")
}

// followBuild prints a build's log until the build ends, and returns it then.
func (g *gatewayClient) followBuild(ctx context.Context, id string, out io.Writer) (hostapi.Build, error) {
	for offset := 0; ; {
		var page struct {
			hostapi.Build
			Entries []hostapi.BuildEntry
		}
		if err := g.call(ctx, http.MethodGet, fmt.Sprintf("/templates/builds/%s/logs?wait=true&offset=%d", url.PathEscape(id), offset), nil, &page); err != nil {
			return page.Build, fmt.Errorf("follow the build %s: %w", id, err)
		}
		if phase := v1.BuildPhase(page.Phase); len(page.Entries) == 0 && (phase == v1.BuildSucceeded || phase == v1.BuildFailed) {
			return page.Build, nil
		}
		var lines strings.Builder
		for _, entry := range page.Entries {
			lines.WriteString(printable(strings.ReplaceAll(entry.Message, "\t", "    ")) + "\n")
		}
		if _, err := io.WriteString(out, lines.String()); err != nil {
			return page.Build, err
		}
		offset += len(page.Entries)
	}
}
