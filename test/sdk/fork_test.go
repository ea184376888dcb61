package sdk_test

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "coppice.dev/coppice/apis/v1"
	"coppice.dev/coppice/test/harness"
)

type handle struct{ SandboxID, EnvdAccessToken string }

// adopt has the sandbox killed when the test ends.
func (h handle) adopt(t *testing.T) sandbox {
	t.Helper()
	object := &v1.Sandbox{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: h.SandboxID}}
	t.Cleanup(func() { _ = daemon.Client.Delete(context.Background(), object) })
	must(t, daemon.Refresh(t.Context(), object))
	return sandbox{object, h.SandboxID, h.EnvdAccessToken}
}

// created makes a sandbox through the gateway, with these JSON members.
func created(t *testing.T, members string) sandbox {
	t.Helper()
	return decode[handle](t, call(t, http.StatusCreated, "POST /v2/sandboxes", `{"templateID":"base",`+members+`}`)).adopt(t)
}

type forkEntry struct {
	Sandbox  *handle
	Captured string
	Error    *struct {
		Code    int
		Message string
	}
}

func forked(t *testing.T, source, body string) (forks []sandbox) {
	t.Helper()
	for _, entry := range decode[[]forkEntry](t, call(t, http.StatusCreated, "POST "+source+"/fork", body)) {
		if entry.Sandbox == nil || entry.Captured != "Disk" {
			t.Fatalf("a fork gave %+v, %+v", entry, entry.Error)
		}
		forks = append(forks, entry.Sandbox.adopt(t))
	}
	return forks
}

func (s sandbox) snapshot(t *testing.T, body string) string {
	t.Helper()
	taken := decode[struct{ SnapshotID, Captured string }](t, s.call(t, http.StatusCreated, "POST", "/snapshots", body))
	if taken.Captured != "Disk" {
		t.Errorf("the snapshot captured %q", taken.Captured)
	}
	t.Cleanup(func() {
		_, _, _ = daemon.Call(context.Background(), "DELETE", "/templates/"+url.PathEscape(taken.SnapshotID), "")
	})
	return taken.SnapshotID
}

func (s sandbox) prints(t *testing.T, script, want string) {
	t.Helper()
	if got := strings.TrimSpace(daemon.MustShell(t, s.object, script)); got != want {
		t.Errorf("%s printed %q, want %q", script, got, want)
	}
}

// awaitNoForksOf waits until no snapshot of the source is left, and no sandbox with the tag.
func awaitNoForksOf(t *testing.T, source sandbox, tag string) {
	t.Helper()
	harness.Eventually(t, func() error {
		var sandboxes v1.SandboxList
		var snapshots v1.SnapshotList
		must(t, daemon.Client.List(t.Context(), &sandboxes, client.InNamespace("default")))
		must(t, daemon.Client.List(t.Context(), &snapshots, client.InNamespace("default")))
		if slices.ContainsFunc(sandboxes.Items, func(s v1.Sandbox) bool { return slices.Contains(s.Spec.Tags, tag) }) ||
			slices.ContainsFunc(snapshots.Items, func(s v1.Snapshot) bool { return s.Spec.Sandbox == source.object.Name }) {
			return fmt.Errorf("forks with the tag %s, or their snapshot, are left", tag)
		}
		return nil
	})
}

func TestTagsFindSandboxesAndPassToForks(t *testing.T) {
	t.Parallel()
	source := created(t, `"tags":["red&=","round","red&="]`)
	heir := forked(t, "/sandboxes/"+source.id, "")[0]
	other := forked(t, "/snapshots/"+url.PathEscape(source.snapshot(t, `{"name":"tagged"}`)), `{"tags":["round"]}`)[0]
	for query, want := range map[string][]string{
		"tag=round":               {other.id, heir.id, source.id},
		"tags=round,red%26%3D":    {heir.id, source.id},
		"tag=red%26%3D&tag=round": {heir.id, source.id},
		"tags=round,square":       nil,
	} {
		for _, list := range []string{"GET /sandboxes?", "GET /v2/sandboxes?"} {
			var got []string
			for _, found := range decode[[]description](t, call(t, http.StatusOK, list+query, "")) {
				got = append(got, found.SandboxID)
			}
			if !slices.Equal(got, want) {
				t.Errorf("%s%s gave %v, want %v", list, query, got, want)
			}
		}
	}
	wantMention(t, call(t, http.StatusOK, "GET /tags", "").body, `{"tag":"red\u0026=","count":2}`, `{"tag":"round","count":3}`)
}

func TestARefusedForkLeavesNothing(t *testing.T) {
	t.Parallel()
	source := created(t, `"timeout":300`)
	for body, cause := range map[string]string{
		`{"count":0}`: "count", `{"count":1001}`: "1000", `{"memory":true}`: "isolation: VM",
		`{"resources":{"cpu":1}}`: "limits", `{"limits":{"ram":1}}`: "ram", `{"command":7}`: "command",
		`{"autoPauseMemory":false}`: "needs autoPause", `{"autoPause":true,"autoPauseMemory":false,"autoResume":{"enabled":true}}`: "autoResume",
		`{"count":2,"tags":["refused","a,b"]}`: "comma",
	} {
		wantMention(t, source.call(t, http.StatusBadRequest, "POST", "/fork", body).body, cause)
	}
	call(t, http.StatusNotFound, "POST /snapshots/missing/fork", "")
	awaitNoForksOf(t, source, "refused")
}

func TestEachForkFailsAlone(t *testing.T) {
	t.Parallel()
	source := created(t, `"timeout":300`)
	entries := make(chan []forkEntry, 1)
	go func() {
		defer close(entries)
		entries <- decode[[]forkEntry](t, source.call(t, http.StatusCreated, "POST", "/fork",
			`{"count":2,"tags":["alone"],"readinessProbe":{"command":"test -e /tmp/go","timeout":120}}`))
	}()
	probing := awaitTagged(t, "alone", 2)
	call(t, http.StatusNoContent, "DELETE /sandboxes/"+probing[0].SandboxID, "")
	survivor := handle{SandboxID: probing[1].SandboxID}.adopt(t)
	daemon.MustShell(t, survivor.object, "touch /tmp/go")
	var outcomes []string
	for _, entry := range <-entries {
		if entry.Error != nil {
			outcomes = append(outcomes, fmt.Sprint(entry.Error.Code))
		} else {
			outcomes = append(outcomes, entry.Sandbox.SandboxID)
		}
	}
	if len(outcomes) != 2 || !slices.Contains(outcomes, "409") || !slices.Contains(outcomes, survivor.id) {
		t.Errorf("the forks gave %v", outcomes)
	}
}

func awaitTagged(t *testing.T, tag string, count int) (found []description) {
	t.Helper()
	harness.Eventually(t, func() error {
		if found = decode[[]description](t, call(t, http.StatusOK, "GET /sandboxes?tag="+tag, "")); len(found) < count {
			return fmt.Errorf("%d sandboxes have the tag %s", len(found), tag)
		}
		return nil
	})
	return found
}

func TestForksWhoseClientLeftAreDeleted(t *testing.T) {
	t.Parallel()
	source := created(t, `"timeout":300`)
	ctx, leave := context.WithCancel(t.Context())
	defer leave()
	go func() {
		_, _, _ = daemon.Call(ctx, "POST", "/sandboxes/"+source.id+"/fork", `{"count":2,"tags":["left"],"readinessProbe":{"command":"test -e /tmp/go","timeout":120}}`)
	}()
	ready := handle{SandboxID: awaitTagged(t, "left", 2)[0].SandboxID}.adopt(t)
	daemon.MustShell(t, ready.object, "touch /tmp/go")
	daemon.AwaitReady(t, ready.object)
	leave()
	awaitNoForksOf(t, source, "left")
}

func TestAProbeGatesTheReplyToCreateAndFork(t *testing.T) {
	t.Parallel()
	source := created(t, `"command":"sleep 0.3; exec python3 -m http.server 8000","readiness_probe":{"httpGet":{"port":8000,"path":"/"},"timeout":"2m"}`)
	for _, s := range append(forked(t, "/sandboxes/"+source.id, ""), source) {
		send(t, http.StatusOK, "GET /", "", headers{"E2b-Sandbox-Id": s.id, "E2b-Sandbox-Port": "8000"})
	}
	refusal := call(t, http.StatusInternalServerError, "POST /v2/sandboxes", `{"templateID":"base","tags":["deaf"],"readinessProbe":{"port":9,"timeout":1}}`)
	wantMention(t, refusal.body, "sandbox_probe_failed")
	if left := call(t, http.StatusOK, "GET /sandboxes?tag=deaf", "").body; left != "[]" {
		t.Errorf("a sandbox whose probe failed is left: %s", left)
	}
}

func TestRestorePutsFilesBackEachTime(t *testing.T) {
	t.Parallel()
	s, stranger := created(t, `"timeout":300`), created(t, `"timeout":300`)
	daemon.MustShell(t, s.object, "echo clean >note")
	body := fmt.Sprintf(`{"snapshotID":%q}`, s.snapshot(t, ""))
	for range 2 {
		daemon.MustShell(t, s.object, "echo dirty >note")
		s.call(t, http.StatusOK, "POST", "/restore", body)
		s.prints(t, "cat note", "clean")
	}
	daemon.MustShell(t, stranger.object, "echo own >note")
	stranger.call(t, http.StatusBadRequest, "POST", "/restore", body)
	stranger.call(t, http.StatusNotFound, "POST", "/restore", `{"snapshotID":"missing"}`)
	stranger.prints(t, "cat note", "own")
}

func TestLimitsChangeOrStayAsTheyWere(t *testing.T) {
	t.Parallel()
	s := created(t, `"memoryMB":256`)
	wantLimits := func(got v1.Resources, want string) {
		t.Helper()
		if text := fmt.Sprint(got.CPU, " ", got.Memory, " ", got.Disk); text != want {
			t.Errorf("the limits are %s, want %s", text, want)
		}
	}
	wantLimits(decode[description](t, s.call(t, http.StatusOK, "PATCH", "/limits", `{"cpuCount":0.5,"disk":"1Gi"}`)).Limits, "500m 256Mi 1Gi")
	for body, cause := range map[string]string{
		``: "at least one", `{"memoryGB":1}`: "memoryGB", `{"memory":"512MB"}`: "512Mi", `{"memoryMB":1}`: "32Mi",
		`{"cpu":"1e999999999"}`: "quantity", `{"cpu":1,"cpuCount":1}`: "not both",
	} {
		wantMention(t, s.call(t, http.StatusBadRequest, "PATCH", "/limits", body).body, cause)
	}
	wantMention(t, s.call(t, http.StatusConflict, "PATCH", "/limits", `{"cpuCount":1,"memory":"16Ti"}`).body, "stay as they were")
	must(t, daemon.Refresh(t.Context(), s.object))
	wantLimits(s.object.Spec.Resources, "500m 256Mi 1Gi")
	wantLimits(s.describe(t).Limits, "500m 256Mi 1Gi")
}

func TestDeletingASnapshotNeverDeletesATemplate(t *testing.T) {
	t.Parallel()
	wantMention(t, call(t, http.StatusBadRequest, "DELETE /templates/base", "").body, "built in")
	call(t, http.StatusNotFound, "DELETE /templates/base:default", "")
	call(t, http.StatusNotFound, "DELETE /templates/team%2Fmissing%3Adefault", "")
	created(t, `"timeout":60`)
}
