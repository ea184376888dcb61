package cli

import (
	"context"
	"fmt"
	"net/http"
	"net/url"

	"github.com/spf13/cobra"
)

func mountCommand(dataDir *string) *cobra.Command {
	var readOnly bool
	cmd := onSandbox(dataDir, &cobra.Command{
		Use:     "mount SANDBOX VOLUME PATH",
		Short:   "Mount a volume in a running or paused sandbox",
		Example: "  coppice mount demo datasets /data --read-only",
		Args:    argumentsAsInUse(3, 3),
	}, func(ctx context.Context, sandbox remoteSandbox, rest []string) (string, error) {
		volume, path := withoutVolumeKind(rest[0]), rest[1]
		err := sandbox.call(ctx, http.MethodPost, "/mounts", map[string]any{"name": volume, "path": path, "readOnly": readOnly}, nil)
		return fmt.Sprintf("sandbox/%s has volume/%s at %s", sandbox.name, volume, path), err
	})
	cmd.Flags().BoolVar(&readOnly, "read-only", false, "refuse writes, even by root")
	return cmd
}

func unmountCommand(dataDir *string) *cobra.Command {
	return onSandbox(dataDir, &cobra.Command{
		Use:     "unmount SANDBOX PATH",
		Aliases: []string{"umount"},
		Short:   "Take a volume out of a sandbox",
		Example: "  coppice unmount demo /data",
		Args:    argumentsAsInUse(2, 2),
	}, func(ctx context.Context, sandbox remoteSandbox, rest []string) (string, error) {
		err := sandbox.call(ctx, http.MethodDelete, "/mounts?path="+url.QueryEscape(rest[0]), nil, nil)
		return fmt.Sprintf("sandbox/%s has no volume at %s", sandbox.name, rest[0]), err
	})
}
