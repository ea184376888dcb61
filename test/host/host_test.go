//go:build linux

package host

import (
	"flag"
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "coppice.dev/coppice/apis/v1"
	"coppice.dev/coppice/test/harness"
)

// shared serves the tests that neither stop a daemon nor count what it has.
var shared *harness.Daemon

func TestMain(m *testing.M) {
	// These tests mostly wait, so more of them than there are cores can run at once.
	_ = flag.Set("test.parallel", "4")
	harness.Main(m, harness.Options{}, &shared)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func quantity(text string) *resource.Quantity { return new(resource.MustParse(text)) }

func named(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: "default", Name: name}
}

// patch merges JSON into an object's spec.
func patch(t *testing.T, d *harness.Daemon, object client.Object, spec string) {
	t.Helper()
	must(t, d.Client.Patch(t.Context(), object, client.RawPatch(types.MergePatchType, []byte(`{"spec":`+spec+`}`))))
}

// awaitCondition waits until the object's current spec has the condition for that reason, and returns its message.
func awaitCondition(t *testing.T, d *harness.Daemon, object client.Object, kind, reason string) (message string) {
	t.Helper()
	harness.Eventually(t, func() error {
		key := client.ObjectKeyFromObject(object)
		var conditions *[]metav1.Condition
		switch object := object.(type) {
		case *v1.Sandbox:
			object.Status, conditions = v1.SandboxStatus{}, &object.Status.Conditions
		case *v1.Template:
			object.Status, conditions = v1.TemplateStatus{}, &object.Status.Conditions
		}
		if err := d.Client.Get(t.Context(), key, object); err != nil {
			return err
		}
		found := meta.FindStatusCondition(*conditions, kind)
		if found == nil || found.Reason != reason || found.ObservedGeneration != object.GetGeneration() {
			return fmt.Errorf("%s is not %s for the reason %s: %+v", key, kind, reason, *conditions)
		}
		message = found.Message
		return nil
	})
	return message
}

func awaitGone(t *testing.T, d *harness.Daemon, object client.Object) {
	t.Helper()
	harness.Eventually(t, func() error {
		if err := d.Client.Get(t.Context(), client.ObjectKeyFromObject(object), object); !apierrors.IsNotFound(err) {
			return fmt.Errorf("%s is still there (%v): %+v", object.GetName(), err, object)
		}
		return nil
	})
}

func awaitEvent(t *testing.T, d *harness.Daemon, object client.Object, reason, text string) {
	t.Helper()
	harness.Eventually(t, func() error {
		var events corev1.EventList
		if err := d.Client.List(t.Context(), &events, client.MatchingFields{"involvedObject.name": object.GetName()}); err != nil {
			return err
		}
		for _, event := range events.Items {
			if event.Reason == reason && strings.Contains(event.Message, text) {
				return nil
			}
		}
		return fmt.Errorf("no %s event says %q: %+v", reason, text, events.Items)
	})
}

// setWarm sizes a template's pool, and waits until it has that size.
func setWarm(t *testing.T, d *harness.Daemon, name string, warm int32) *v1.Template {
	t.Helper()
	template := &v1.Template{ObjectMeta: named(name)}
	patch(t, d, template, fmt.Sprintf(`{"warm":%d}`, warm))
	awaitWarm(t, d, template)
	return template
}

func awaitWarm(t *testing.T, d *harness.Daemon, template *v1.Template) {
	t.Helper()
	harness.Eventually(t, func() error {
		awaitCondition(t, d, template, v1.ConditionReady, v1.ReasonBuilt)
		if template.Status.Warm != template.Spec.Warm {
			return fmt.Errorf("%d of %d are warm", template.Status.Warm, template.Spec.Warm)
		}
		return nil
	})
}

// withoutPool starts a daemon whose host holds nothing but the test's own sandboxes.
func withoutPool(t *testing.T, options harness.Options) *harness.Daemon {
	t.Helper()
	d := harness.New(t, options)
	setWarm(t, d, "base", 0)
	awaitOnly(t, d)
	return d
}

func metric(t *testing.T, d *harness.Daemon, name string, labels ...string) float64 {
	t.Helper()
	metrics, err := d.Metrics(t.Context())
	must(t, err)
	if len(metrics.Select(name, labels...)) == 0 {
		t.Fatalf("/metrics lacks %s%v", name, labels)
	}
	return metrics.Sum(name, labels...)
}

func contains(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q lacks %q", text, part)
		}
	}
}

func prints(t *testing.T, d *harness.Daemon, sandbox *v1.Sandbox, script, want string) {
	t.Helper()
	if got := strings.TrimSpace(d.MustShell(t, sandbox, script)); got != want {
		t.Errorf("`%s` printed %q, not %q", script, got, want)
	}
}

// fails returns all that a script printed before it exited with another code than 0.
func fails(t *testing.T, d *harness.Daemon, sandbox *v1.Sandbox, script string) string {
	t.Helper()
	const notFound = 127
	result, err := d.Shell(t.Context(), sandbox, script)
	must(t, err)
	if result.ExitCode == 0 || result.ExitCode == notFound {
		t.Errorf("`%s` should have run and failed: %s", script, result)
	}
	return result.Stdout + result.Stderr
}

// inhabited is a sandbox with a process and a file by which to know it again.
type inhabited struct {
	*v1.Sandbox
	pid string
}

func inhabit(t *testing.T, d *harness.Daemon, sandbox *v1.Sandbox) inhabited {
	t.Helper()
	pid := d.MustShell(t, sandbox, "echo kept >~/note; sleep 9999 >/dev/null 2>&1 & echo $!")
	return inhabited{sandbox, strings.TrimSpace(pid)}
}

func (s inhabited) requireUntouched(t *testing.T, d *harness.Daemon) {
	t.Helper()
	prints(t, d, s.Sandbox, "cat ~/note; pgrep -x sleep", "kept\n"+s.pid)
	must(t, d.Refresh(t.Context(), s.Sandbox))
	if s.Status.Restarts != 0 {
		t.Errorf("it restarted %d times", s.Status.Restarts)
	}
}

func (s inhabited) awaitRestart(t *testing.T, d *harness.Daemon, count int32) {
	t.Helper()
	harness.Eventually(t, func() error {
		if err := d.WaitReady(t.Context(), s.Sandbox); err != nil || s.Status.Restarts == count {
			return err
		}
		return fmt.Errorf("status counts %d restarts, not %d", s.Status.Restarts, count)
	})
	prints(t, d, s.Sandbox, "cat ~/note; pgrep -c -x sleep || true", "kept\n0")
}
