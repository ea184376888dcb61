package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	utilerrors "k8s.io/apimachinery/pkg/util/errors"
	"k8s.io/cli-runtime/pkg/genericiooptions"
	kubeapply "k8s.io/kubectl/pkg/cmd/apply"
	cmdutil "k8s.io/kubectl/pkg/cmd/util"

	"coppice.dev/coppice/internal/copyfiles"
)

// stdinSource is kubectl's name for -f -.
const stdinSource = "STDIN"

// uploadingApply is kubectl's apply, which first uploads what Templates' copy steps name.
func uploadingApply(factory cmdutil.Factory, streams genericiooptions.IOStreams, to *target) *cobra.Command {
	flags := kubeapply.NewApplyFlags(streams)
	kubectl := &cobra.Command{Run: func(cmd *cobra.Command, args []string) {
		options, err := flags.ToOptions(factory, cmd, "coppice", args)
		cmdutil.CheckErr(err)
		cmdutil.CheckErr(options.Validate())
		cmdutil.CheckErr(to.apply(cmd.Context(), options))
	}}
	flags.AddFlags(kubectl)
	return kubectl
}

func (t *target) apply(ctx context.Context, options *kubeapply.ApplyOptions) error {
	// Run uses these same objects, but does not hear again of the files that could not be read.
	infos, unread := options.GetObjects()
	for _, info := range infos {
		if object, ok := info.Object.(*unstructured.Unstructured); ok && copyfiles.Needed(object) {
			if err := t.uploadCopies(ctx, options, object, info.Source); err != nil {
				return fmt.Errorf("%s: template %s: %w", info.Source, object.GetName(), err)
			}
		}
	}
	switch {
	case unread == nil:
		return options.Run()
	case len(infos) == 0:
		return unread
	}
	// It would prune the objects of those files.
	options.PostProcessorFn = nil
	return utilerrors.NewAggregate([]error{unread, options.Run()})
}

func (t *target) uploadCopies(ctx context.Context, options *kubeapply.ApplyOptions, template *unstructured.Unstructured, manifest string) error {
	switch {
	case strings.Contains(manifest, "://"):
		return errors.New("its copy steps read the files beside the manifest, which a URL does not have: download them all, or use a GitSource")
	case template.GetNamespace() != metav1.NamespaceDefault:
		return errors.New("uploads go to the API key's namespace, which is default: elsewhere, use copy.content or a GitSource")
	}
	dir := filepath.Dir(manifest)
	if manifest == stdinSource {
		dir = "."
	}
	root, err := os.OpenRoot(cmp.Or(options.DeleteOptions.Kustomize, dir))
	if err != nil {
		return err
	}
	defer func() { _ = root.Close() }()
	store := func(context.Context, string, io.Reader) error { return nil }
	if options.DryRunStrategy == cmdutil.DryRunNone {
		gateway, err := t.gateway()
		if err != nil {
			return err
		}
		store = gateway.storeUpload
	}
	return copyfiles.Fill(ctx, template, root.FS(), store)
}

// storeUpload is a copyfiles.Store.
func (g *gatewayClient) storeUpload(ctx context.Context, key string, tar io.Reader) error {
	route := "/templates/uploads/" + key
	var known struct{ Present bool }
	if err := g.call(ctx, http.MethodGet, route, nil, &known); err != nil || known.Present {
		return err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPut, g.url+route, tar)
	if err != nil {
		return err
	}
	response, err := g.send(request)
	if err != nil {
		return err
	}
	return response.Body.Close()
}
