package kubectl_test

import (
	"fmt"
	"strings"
	"testing"

	v1 "coppice.dev/coppice/apis/v1"
	"coppice.dev/coppice/internal/store"
	"coppice.dev/coppice/test/harness"
)

func TestMistakesAreRefusedByCauseAndChangeNothing(t *testing.T) {
	u := newUser(t)
	u.apply(sandbox("box", "{env: {A: kept}}"))
	for _, c := range []struct{ manifest, flag, want string }{
		{sandbox("new", "{templte: base}"), "", `unknown field "spec.templte"`},
		{sandbox("new", "{templte: base}"), "--validate=false", `unknown field "spec.templte"`},
		{sandbox("new", "{templte: base}"), "--server-side", ".spec.templte: field not declared"},
		{sandbox("box", "{resources: {memroy: 1Gi}}"), "", `unknown field "spec.resources.memroy"`},
		{sandbox("box", "{resources: {memory: 512MB}}"), "", "write 512Mi"},
		{sandbox("box", "{resources: {cpu: lots}}"), "--server-side", "spec.resources.cpu"},
		{sandbox("box", "{lifecycle: {timeout: 300}}"), "", "write 300s"},
		{sandbox("new", "{env: {DEBUG: yes}}"), "", "spec.env[DEBUG]: Invalid value: true: must be a string: put the value in quotes"},
		{sandbox("My_Box", "{}"), "", "metadata.name"},
		{template("new", "{source: {}}"), "", "spec.source"},
		{strings.Replace(sandbox("new", "{}"), "Sandbox", "Sandbx", 1), "", `no matches for kind "Sandbx"`},
	} {
		u.refused(u.kubectl("apply -f - "+c.flag).Input(c.manifest), c.want)
	}
	u.equal(u.do("get coppice -o name"), "sandbox.coppice.dev/box\n")
	u.equal(u.field("sandbox/box", ".spec"), `{"env":{"A":"kept"},"template":"base"}`)
}

func TestAnUnknownTemplateIsNamedEverywhereUntilItAppears(t *testing.T) {
	u := newUser(t)
	u.apply(sandbox("box", "{template: pyhton}"))
	u.waitFor("condition=Ready=False", "sandbox/box")
	u.mentions(u.do("get sandbox box -o wide"), v1.ReasonTemplateNotFound, `"pyhton"`)
	harness.Eventually(t, func() error {
		if u.do("get events -o name --field-selector involvedObject.name=box") == "" {
			return fmt.Errorf("namespace %s has no event", u.namespace)
		}
		return nil
	})
	u.mentions(u.do("events --for sandbox/box"), "Warning TemplateNotFound Sandbox/box", `"pyhton"`)
	_, events, _ := strings.Cut(u.do("describe sandbox box"), "Events:")
	u.mentions(events, "Warning TemplateNotFound", `"pyhton"`)

	u.apply(template("pyhton", "{source: {template: base}}"))
	u.instanceOf("box")
}

// test/cli holds `coppice apply` to the same.
func TestYAMLAppliesAlikeHoweverItWasSaved(t *testing.T) {
	u := newUser(t)
	clean := strings.TrimPrefix(sandbox("first", "\n  env:\n    TEXT: |\n      naïve ☃\n      # kept"), "---\n") + sandbox("second", "{}")
	crlf := strings.ReplaceAll(clean, "\n", "\r\n")
	u.apply(clean)
	u.equal(u.field("sandbox/first", ".spec.env.TEXT"), "naïve ☃\n# kept\n")
	const unchanged = "sandbox.coppice.dev/first unchanged\nsandbox.coppice.dev/second unchanged\n"
	saved := map[string]string{
		"bom.yaml":      "\ufeff" + clean,
		"crlf.yaml":     crlf,
		"windows.yaml":  "\ufeff---\r\n" + crlf,
		"comments.yaml": "# top\n" + strings.ReplaceAll(clean, "---\n", "--- # next\n# more\n") + "# end",
		"empty.yaml":    "---\n---\n\n---\n" + strings.ReplaceAll(clean, "---\n", "---\n# nothing\n---\n") + "---\n---",
	}
	u.equal(u.do("apply -f", u.folder(saved)), strings.Repeat(unchanged, len(saved)))
	u.equal(u.apply(saved["windows.yaml"]), unchanged)
}

func TestStatedLimitsAreReachedAndNotPassed(t *testing.T) {
	u := newUser(t)
	filled := func(field string, bytes int) string { return field + ": {K: " + strings.Repeat("x", bytes-1) + "}" }
	u.apply(sandbox("most", "{"+filled("env", v1.MaxEnvBytes)+", "+filled("metadata", v1.MaxMetadataBytes)+"}"))
	u.instanceOf("most")
	for spec, want := range map[string]string{
		filled("env", v1.MaxEnvBytes+1):           fmt.Sprint("the limit is ", v1.MaxEnvBytes),
		filled("metadata", v1.MaxMetadataBytes+1): fmt.Sprint("the limit is ", v1.MaxMetadataBytes),
		filled("env", store.MaxRequestBytes):      fmt.Sprint("limit is ", store.MaxRequestBytes),
	} {
		u.refused(u.kubectl("apply -f -").Input(sandbox("over", "{"+spec+"}")), want)
	}
	u.equal(u.do("get sandboxes -o name"), "sandbox.coppice.dev/most\n")
}
