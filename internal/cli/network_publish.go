package cli

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"regexp"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	v1 "coppice.dev/coppice/apis/v1"
)

func publishCommand(dataDir *string) *cobra.Command {
	return onSandbox(dataDir, &cobra.Command{
		Use:   "publish SANDBOX [HOSTPORT:]PORT[/udp]",
		Short: "Open a sandbox's raw port on the host, and print the host's port",
		Long: `Open a sandbox's TCP or UDP port on the host's addresses, to anyone who can reach them,
and print the host's port. Without HOSTPORT, a free one of --publish-ports is chosen.`,
		Example: "  coppice network publish demo 5432\n  coppice network publish demo 30053:53/udp",
		Args:    argumentsAsInUse(2, 2),
	}, func(ctx context.Context, sandbox remoteSandbox, rest []string) (string, error) {
		port, err := parsePublication(rest[0])
		if err == nil {
			err = sandbox.call(ctx, http.MethodPost, "/network/publish", port, &port)
		}
		if port.HostPort == 0 {
			return "sandbox/" + sandbox.name + " gets the host's port when it resumes", err
		}
		return strconv.Itoa(int(port.HostPort)), err
	})
}

func unpublishCommand(dataDir *string) *cobra.Command {
	return onSandbox(dataDir, &cobra.Command{
		Use:     "unpublish SANDBOX PORT[/udp]",
		Short:   "Close a published port, given the sandbox's port",
		Example: "  coppice network unpublish demo 5432",
		Args:    argumentsAsInUse(2, 2),
	}, func(ctx context.Context, sandbox remoteSandbox, rest []string) (string, error) {
		port, err := parsePublication(rest[0])
		if err == nil {
			err = sandbox.call(ctx, http.MethodDelete, fmt.Sprintf("/network/publish?port=%d&protocol=%s", port.Port, port.Protocol), nil, nil)
		}
		return fmt.Sprintf("sandbox/%s does not publish %s port %d", sandbox.name, port.Protocol, port.Port), err
	})
}

var publicationShape = regexp.MustCompile(`^(?:(\d+):)?(\d+)(?:/(TCP|UDP))?$`)

func parsePublication(text string) (v1.PublishedPort, error) {
	if parts := publicationShape.FindStringSubmatch(strings.ToUpper(strings.TrimSpace(text))); parts != nil {
		hostPort, hostErr := strconv.ParseUint(cmp.Or(parts[1], "0"), 10, 16)
		if port, err := strconv.ParseUint(parts[2], 10, 16); err == nil && hostErr == nil && port != 0 {
			return v1.PublishedPort{Port: int32(port), HostPort: int32(hostPort), Protocol: cmp.Or(parts[3], "TCP")}, nil
		}
	}
	return v1.PublishedPort{}, fmt.Errorf("%q is not a port from 1 to 65535, as in 5432, 53/udp or 30053:53/udp", text)
}
