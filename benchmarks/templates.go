package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/google/uuid"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "coppice.dev/coppice/apis/v1"
	"coppice.dev/coppice/test/harness"
)

const (
	buildRounds   = 5
	rolloutRounds = 5
	// A rollout has this many creates on each side of it, one after another.
	createsAround      = 10
	mostRolloutCreates = 1000
	createGap          = 50 * time.Millisecond
)

func measureTemplates(ctx context.Context, d *harness.Daemon) ([]figure, error) {
	took := timings{}
	for round := range buildRounds {
		template := &v1.Template{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: fmt.Sprint("built-", round)}}
		for _, name := range []string{"first build", "rebuild"} {
			began := time.Now()
			if err := applyTemplate(ctx, d, template, projectSpec(round)); err != nil {
				return nil, err
			}
			took[name] = append(took[name], time.Since(began).Seconds()*1000)
		}
	}
	rollouts, err := measureRollouts(ctx, d)
	return append(compared("unchanged template", took, "rebuild", "first build", 0.05), rollouts...), err
}

// projectSpec is small and needs no network, so that the first build is as quick as a real one can be.
func projectSpec(round int) v1.TemplateSpec {
	return v1.TemplateSpec{Source: v1.TemplateSource{Template: "base"}, BuildID: uuid.NewString(), Steps: []v1.TemplateStep{
		{Env: map[string]string{"ROUND": fmt.Sprint(round)}},
		{Workdir: "/home/user/app"},
		{Copy: &v1.CopyStep{Content: new("int main(void) { return 0; }\n"), To: "main.c"}},
		{Run: "cc -O2 -o main main.c"},
	}}
}

// applyTemplate returns once a watch shows the template Ready for this spec.
func applyTemplate(ctx context.Context, d *harness.Daemon, template *v1.Template, spec v1.TemplateSpec) error {
	var err error
	before := template.DeepCopy()
	if template.Spec = spec; template.UID == "" {
		err = d.Client.Create(ctx, template)
	} else {
		err = d.Client.Patch(ctx, template, client.MergeFrom(before))
	}
	if err != nil {
		return err
	}
	watch, err := d.Client.Watch(ctx, &v1.TemplateList{}, &client.ListOptions{
		Namespace: template.Namespace, FieldSelector: fields.OneTermEqualSelector("metadata.name", template.Name),
		Raw: &metav1.ListOptions{ResourceVersion: template.ResourceVersion},
	})
	if err != nil {
		return err
	}
	defer watch.Stop()
	for event := range watch.ResultChan() {
		seen, ok := event.Object.(*v1.Template)
		if !ok || seen.Status.ObservedGeneration != template.Generation {
			continue
		}
		if stalled := meta.FindStatusCondition(seen.Status.Conditions, v1.ConditionStalled); stalled != nil {
			return errors.New(stalled.Message)
		}
		if *template = *seen; meta.IsStatusConditionTrue(seen.Status.Conditions, v1.ConditionReady) {
			return nil
		}
	}
	return fmt.Errorf("template %s did not become Ready: %w", template.Name, ctx.Err())
}

func measureRollouts(ctx context.Context, d *harness.Daemon) ([]figure, error) {
	template := &v1.Template{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "rolled"}}
	version := func(n int) v1.TemplateSpec {
		return v1.TemplateSpec{Source: v1.TemplateSource{Template: "base"}, Warm: 4, Steps: []v1.TemplateStep{{Run: fmt.Sprintf("echo %d > ~/version", n)}}}
	}
	if err := applyTemplate(ctx, d, template, version(0)); err != nil {
		return nil, err
	}
	var creates, failed, stale float64
	for n := 1; n <= rolloutRounds; n++ {
		applied, switched := make(chan error, 1), false
		for i, sinceReady := 0, -1; sinceReady < createsAround; i++ {
			if i == mostRolloutCreates {
				return nil, errors.New("the rollout did not end")
			}
			if i == createsAround {
				go func() { applied <- applyTemplate(ctx, d, template, version(n)) }()
			}
			select {
			case err := <-applied:
				if switched, sinceReady = true, 0; err != nil {
					return nil, err
				}
			case <-time.After(createGap):
			}
			got, err := versionOfNew(ctx, d)
			if creates++; err != nil {
				failed++
				fmt.Println(" ", err)
			} else if switched && got != fmt.Sprint(n) {
				stale++
			}
			// One sandbox of the new revision is a switch, whether or not status has told of it.
			if switched = switched || got == fmt.Sprint(n); sinceReady >= 0 {
				sinceReady++
			}
		}
	}
	return []figure{
		measured(fmt.Sprintf("%d rollouts: creates", rolloutRounds), creates, "sandboxes"),
		measured("rollouts: failed creates", failed, "sandboxes").atMost(0),
		measured("rollouts: old revisions after the switch", stale, "sandboxes").atMost(0),
	}, nil
}

func versionOfNew(ctx context.Context, d *harness.Daemon) (string, error) {
	sandbox := &v1.Sandbox{Spec: v1.SandboxSpec{Template: "rolled"}}
	if err := d.CreateSandbox(ctx, sandbox); err != nil {
		return "", err
	}
	result, err := d.Shell(ctx, sandbox, "cat ~/version")
	return strings.TrimSpace(result.Stdout), errors.Join(err, d.Client.Delete(ctx, sandbox))
}
