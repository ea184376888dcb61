package cli

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"

	v1 "coppice.dev/coppice/apis/v1"
)

const (
	syncPoll = 100 * time.Millisecond
	// stallPatience lets an object hear that what stalled it has been mended by the same commit.
	stallPatience = 2 * time.Second
)

func syncCommand(dataDir *string) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "sync [GITSOURCE...]",
		Short:   "Fetch and apply a GitSource's latest commit now",
		Long:    "Fetch and apply the latest commit of these GitSources, or of all in the namespace\nthat are not suspended. It fails, and says why, if a commit is not applied.",
		Example: "  coppice sync\n  coppice sync fleet --wait",
	}
	to := &target{dataDir: dataDir}
	to.addObjectFlags(cmd.Flags())
	// Objects need no gateway, but after `env --remote` this must not act on a local daemon.
	cmd.Flags().StringVar(&to.apiURL, apiURLFlag, "", "")
	_ = cmd.Flags().MarkHidden(apiURLFlag)
	wait := cmd.Flags().Bool("wait", false, "also wait until the commit's objects are ready")
	timeout := cmd.Flags().Duration("timeout", 10*time.Minute, "how long to wait in all")
	cmd.RunE = func(cmd *cobra.Command, names []string) error {
		if *timeout <= 0 {
			return fmt.Errorf("--timeout (COPPICE_TIMEOUT) is %v: give a time such as 90s", *timeout)
		}
		sources, err := to.gitSources(cmd.Context())
		if err != nil {
			return err
		}
		ctx, cancel := context.WithTimeout(cmd.Context(), *timeout)
		defer cancel()
		if len(names) == 0 {
			if names, err = sources.active(ctx); err != nil {
				return err
			}
		}
		for _, name := range names {
			name = name[strings.LastIndex(name, "/")+1:]
			if failure := sources.sync(ctx, name, *wait, cmd.OutOrStdout()); failure != nil {
				err = errors.Join(err, fmt.Errorf("gitsource/%s: %w", name, failure))
			}
		}
		return err
	}
	return cmd
}

// gitSources are those of one namespace.
type gitSources struct{ dynamic.ResourceInterface }

func (t *target) gitSources(ctx context.Context) (gitSources, error) {
	api, err := t.connectKube(ctx)
	if err != nil {
		return gitSources{}, err
	}
	namespace, _, err := api.loader.Namespace()
	if err != nil {
		return gitSources{}, err
	}
	objects, err := dynamic.NewForConfig(api.config)
	if err != nil {
		return gitSources{}, err
	}
	return gitSources{objects.Resource(v1.GroupVersion.WithResource("gitsources")).Namespace(namespace)}, nil
}

func (s gitSources) active(ctx context.Context) (names []string, err error) {
	var sources v1.GitSourceList
	list, err := s.List(ctx, metav1.ListOptions{})
	if err == nil {
		err = runtime.DefaultUnstructuredConverter.FromUnstructured(list.UnstructuredContent(), &sources)
	}
	for _, source := range sources.Items {
		if !source.Spec.Suspend {
			names = append(names, source.Name)
		}
	}
	if err == nil && len(names) == 0 {
		err = errors.New("the namespace has no GitSource, or all are suspended: `coppice get gitsources -A` lists them")
	}
	return names, err
}

func (s gitSources) sync(ctx context.Context, name string, untilReady bool, out io.Writer) error {
	patch := fmt.Appendf(nil, `{"metadata": {"annotations": {%q: %q}}}`, v1.SyncRequestAnnotation, rand.Text())
	object, err := s.Patch(ctx, name, types.MergePatchType, patch, metav1.PatchOptions{})
	waitingFor := "the repository has not answered"
	lastWell := time.Now()
	for ; err == nil; object, err = s.Get(ctx, name, metav1.GetOptions{}) {
		var source v1.GitSource
		if err := runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &source); err != nil {
			return err
		}
		ready := meta.FindStatusCondition(source.Status.Conditions, v1.ConditionReady)
		// A later request than ours, such as a webhook's, does as well.
		answered := source.Status.SyncRequest == source.Annotations[v1.SyncRequestAnnotation]
		if ready == nil || ready.Reason != v1.ReasonObjectsStalled || !answered {
			lastWell = time.Now()
		}
		switch {
		case source.Spec.Suspend:
			return errors.New("it is suspended: remove spec.suspend first")
		case ready == nil || ready.ObservedGeneration != source.Generation || !answered:
		case ready.Reason == v1.ReasonFetching, ready.Reason == v1.ReasonHostError, ready.Reason == v1.ReasonObjectsPending && untilReady,
			ready.Reason == v1.ReasonObjectsStalled && untilReady && time.Since(lastWell) < stallPatience:
			waitingFor = ready.Message
		case ready.Reason == v1.ReasonSynced, ready.Reason == v1.ReasonObjectsPending, ready.Reason == v1.ReasonObjectsStalled && !untilReady:
			_, err := fmt.Fprintf(out, "gitsource/%s: %s\n", name, ready.Message)
			return err
		default:
			return errors.New(ready.Message)
		}
		time.Sleep(syncPoll)
	}
	if errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return fmt.Errorf("--timeout has passed, and the daemon carries on: %s", waitingFor)
	}
	return err
}
