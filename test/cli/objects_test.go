package cli_test

import (
	"bufio"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"coppice.dev/coppice/test/harness"
)

func TestSamplesApplyRunAndDelete(t *testing.T) {
	samples := harness.Path("config", "samples")
	const applied = "gitsource.coppice.dev/fleet %[1]s\nnetworkpolicy.coppice.dev/packages-only %[1]s\n" +
		"sandbox.coppice.dev/demo %[1]s\nschedule.coppice.dev/nightly %[1]s\nsnapshot.coppice.dev/demo-clean %[1]s\n" +
		"template.coppice.dev/small %[1]s\nvolume.coppice.dev/datasets %[1]s\n"
	wantOutput(t, coppice(t, "apply", "-f", samples), fmt.Sprintf(applied, "created"))
	wantOutput(t, coppice(t, "exec", "demo", "--", "printenv", "GREETING"), "hello from a sandbox\n")
	wantOutput(t, coppice(t, "apply", "-f", samples), fmt.Sprintf(applied, "unchanged"))
	wantMention(t, coppice(t, "get").Must(t), "sandbox.coppice.dev/demo", "Running", "template.coppice.dev/small")
	wantMention(t, coppice(t, "describe", "sbx", "demo").Must(t), "hello from a sandbox", "Conditions:")

	coppice(t, "apply", "-f", "-").Input(sandboxYAML("from-small", "{template: small}")).Must(t)
	coppice(t, "exec", "sandbox.coppice.dev/from-small", "--", "true").Must(t)
	wantOutput(t, coppice(t, "get", "sandbox/from-small", "-o", "jsonpath={.status.resources.memory}"), "256Mi")

	coppice(t, "delete", "sandbox", "from-small").Must(t)
	coppice(t, "delete", "-f", samples).Must(t)
	wantOutput(t, coppice(t, "get", "-f", samples, "--ignore-not-found"), "")
}

func TestYAMLAppliesAlikeHoweverItWasSaved(t *testing.T) {
	clean := sandboxYAML("first", "\n  env:\n    TEXT: |\n      naïve ☃\n      # kept") + "---\n" + sandboxYAML("second", "\n  env:\n    TEXT: plain")
	crlf := strings.ReplaceAll(clean, "\n", "\r\n")
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(crlf)
	must(t, err)
	for name, text := range map[string]string{
		"clean":              clean,
		"BOM":                "\ufeff" + clean,
		"CRLF":               crlf,
		"BOM CRLF marker":    "\ufeff---\r\n" + crlf,
		"PowerShell's UTF16": utf16,
		"comments":           "# top\n" + strings.ReplaceAll(clean, "---\n", "--- # next\n# more\n") + "# end",
		"empty documents":    "---\n---\n\n---\n" + strings.ReplaceAll(clean, "---\n", "---\n# nothing\n---\n") + "---\n---",
	} {
		t.Run(name, func(t *testing.T) {
			const want = "first=naïve ☃\n# kept\n;second=plain;"
			show := []string{"apply", "--dry-run=server", "-o", "jsonpath={range .items[*]}{.metadata.name}={.spec.env.TEXT};{end}", "-f"}
			wantOutput(t, coppice(t, append(show, writeFile(t, "two sandboxes.yaml", text))...), want)
			wantOutput(t, coppice(t, append(show, "-")...).Input(text), want)
		})
	}
}

func TestBadYAMLIsRefusedByCause(t *testing.T) {
	for spec, want := range map[string]string{
		"{templte: base}":              `unknown field "spec.templte"`,
		"{resources: {memory: 512MB}}": "spec.resources.memory",
		"{lifecycle: {timeout: 1day}}": "spec.lifecycle.timeout",
		"\n\ttemplate: base":           "line 6",
	} {
		wantFailure(t, coppice(t, "apply", "-f", writeFile(t, "bad.yaml", sandboxYAML("bad", spec))), want)
	}
	wantOutput(t, coppice(t, "get", "sandbox/bad", "--ignore-not-found"), "")
}

func TestWatchShowsChangesAndEndsAtASignal(t *testing.T) {
	watch := coppice(t, "get", "templates", "--watch", "-o", "name")
	stdout, err := watch.StdoutPipe()
	must(t, err)
	must(t, watch.Start())
	const template = "apiVersion: coppice.dev/v1\nkind: Template\nmetadata: {name: watched}\nspec: {source: {template: base}}\n"
	lines := bufio.NewScanner(stdout)
	lines.Scan()
	coppice(t, "apply", "-f", "-").Input(template).Must(t)
	for !strings.HasSuffix(lines.Text(), "/watched") {
		if !lines.Scan() {
			t.Fatal("the watch ended early")
		}
	}
	must(t, watch.Process.Signal(syscall.SIGINT))
	if _ = watch.Wait(); !watch.ProcessState.Exited() {
		t.Errorf("the watch ended with %s", watch.ProcessState)
	}
	coppice(t, "delete", "template/watched").Must(t)
}

func TestOtherClustersAndServicesAreLeftAlone(t *testing.T) {
	var requests atomic.Int32
	other := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		requests.Add(1)
		http.NotFound(w, r)
	}))
	defer other.Close()
	kubeconfig := writeFile(t, ".kube/config", fmt.Sprintf(
		"{apiVersion: v1, kind: Config, current-context: c, clusters: [{name: c, cluster: {server: %q}}], contexts: [{name: c, context: {cluster: c}}]}", other.URL))
	home := filepath.Dir(filepath.Dir(kubeconfig))
	env := []string{"HOME=" + home, "KUBECONFIG=" + kubeconfig, "KUBERNETES_MASTER=" + other.URL, "E2B_API_URL=" + other.URL, "E2B_API_KEY=e2b_00"}

	wantOutput(t, bareCoppice(t, env, "get", "template/base", "-o", "name", "--data-dir", daemon.Dir), "template.coppice.dev/base\n")
	unused := filepath.Join(home, "unused")
	for _, line := range []string{"get", "delete sandboxes --all", "logs demo", "env"} {
		wantFailure(t, bareCoppice(t, append(env, "COPPICE_DATA_DIR="+unused), strings.Fields(line)...), "coppice serve --data-dir "+unused)
	}
	wantFailure(t, bareCoppice(t, env, "get", "--kubeconfig", os.DevNull), "names no server")
	if count := requests.Load(); count > 0 {
		t.Errorf("the other service got %d requests", count)
	}
	if left, _ := filepath.Glob(filepath.Join(home, "*", "*")); len(left) != 1 || left[0] != kubeconfig {
		t.Errorf("the home folder now holds %q", left)
	}
	wantFailure(t, bareCoppice(t, env, "delete", "namespaces", "--all", "--kubeconfig", kubeconfig), "not a Coppice installation")
}
