// Package kubectl_test drives the real daemon with stock kubectl.
package kubectl_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"coppice.dev/coppice/test/harness"
)

var daemon *harness.Daemon

func TestMain(m *testing.M) { harness.Main(m, harness.Options{}, &daemon) }

// user runs kubectl in one namespace of one installation.
type user struct {
	*testing.T
	daemon    *harness.Daemon
	namespace string
}

var namespaces atomic.Int32

// newUser gives a test its own namespace of the shared daemon, and lets it run beside the others.
func newUser(t *testing.T) user {
	t.Parallel()
	u := user{t, daemon, fmt.Sprint("team-", namespaces.Add(1))}
	u.must(daemon.Client.Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: u.namespace}}))
	return u
}

// kubectl splits line at spaces, and adds the further arguments as they are.
func (u user) kubectl(line string, args ...string) *harness.Cmd {
	return u.daemon.Kubectl(u.Context(), append(strings.Fields("--namespace "+u.namespace+" "+line), args...)...)
}

// run wants success with no warning, and returns the output.
func (u user) run(cmd *harness.Cmd) string {
	u.Helper()
	result, err := cmd.Result()
	u.must(err)
	if result.ExitCode != 0 || result.Stderr != "" {
		u.Fatalf("%s: %s", cmd, result)
	}
	return result.Stdout
}

func (u user) do(line string, args ...string) string {
	u.Helper()
	return u.run(u.kubectl(line, args...))
}

func (u user) apply(manifest string, flags ...string) string {
	u.Helper()
	return u.run(u.kubectl("apply -f -", flags...).Input(manifest))
}

func (u user) field(object, path string) string {
	u.Helper()
	return u.do("get " + object + " -o jsonpath={" + path + "}")
}

func (u user) waitFor(condition, objects string) {
	u.Helper()
	u.do("wait --timeout=2m --for=" + condition + " " + objects)
}

// refused wants exit status 1 and a message with each of these parts.
func (u user) refused(cmd *harness.Cmd, parts ...string) {
	u.Helper()
	result, err := cmd.Result()
	u.must(err)
	if result.ExitCode != 1 {
		u.Errorf("%s: %.2000s", cmd, result)
	}
	u.mentions(result.Stderr, parts...)
}

func (u user) must(err error) {
	u.Helper()
	if err != nil {
		u.Fatal(err)
	}
}

func (u user) equal(got, want string) {
	u.Helper()
	if got != want {
		u.Errorf("got %q, want %q", got, want)
	}
}

// mentions takes any run of spaces and line ends as one space.
func (u user) mentions(text string, parts ...string) {
	u.Helper()
	for _, part := range parts {
		if !strings.Contains(strings.Join(strings.Fields(text), " "), part) {
			u.Errorf("%q is missing from:\n%.4000s", part, text)
		}
	}
}

// folder writes files to a new folder.
func (u user) folder(files map[string]string) string {
	dir := u.TempDir()
	for name, text := range files {
		u.must(os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
	}
	return dir
}

// instanceOf waits for a sandbox, and returns the id that its processes carry.
func (u user) instanceOf(name string) string {
	u.Helper()
	u.waitFor("condition=Ready", "sandbox/"+name)
	instance := u.field("sandbox/"+name, ".status.instance")
	if instance == "" || !harness.Runs(u, instance) {
		u.Fatalf("sandbox %s is Ready, and instance %q has no process", name, instance)
	}
	return instance
}

func (u user) wantEnded(instance string) {
	u.Helper()
	harness.Eventually(u.T, func() error {
		if harness.Runs(u, instance) {
			return fmt.Errorf("instance %s still has processes", instance)
		}
		return nil
	})
}

// sandbox is a manifest. Text after the name, behind a comma, joins the metadata.
func sandbox(name, spec string) string {
	return "---\napiVersion: coppice.dev/v1\nkind: Sandbox\nmetadata: {name: " + name + "}\nspec: " + spec + "\n"
}

func template(name, spec string) string {
	return strings.Replace(sandbox(name, spec), "kind: Sandbox", "kind: Template", 1)
}
