//go:build full

package templates_test

import (
	"archive/tar"
	"bytes"
	"fmt"
	"net/http"
	"strings"
	"testing"

	v1 "coppice.dev/coppice/apis/v1"
	"coppice.dev/coppice/test/harness"
)

func TestAJobCopiesAnUploadAndKeepsWhatItDoesNotMention(t *testing.T) {
	t.Parallel()
	var upload bytes.Buffer
	files := tar.NewWriter(&upload)
	harness.Must(t, files.WriteHeader(&tar.Header{Name: "note", Mode: 0o644, Size: 4}))
	_, err := files.Write([]byte("sent"))
	harness.Must(t, err)
	harness.Must(t, files.Close())
	call(t, http.StatusNoContent, "PUT /templates/uploads/notes", upload.String())

	build(t, `{"name":"noted","warm":1,"maxWarm":2,"limits":{"disk":"1Gi"},"memoryMB":null}`)
	build(t, `{"name":"noted","memoryMB":256,"steps":[{"copy":{"upload":"notes","from":"note","to":"/opt/note"}}]}`)
	wantOutput(t, "noted", "cat /opt/note", "sent")
	spec := stored(t, "noted").Spec
	if got := fmt.Sprint(spec.Warm, spec.MaxWarm, spec.Resources.Disk, spec.Resources.Memory); got != "1 2 1Gi 256Mi" {
		t.Errorf("the pool and the limits are %s", got)
	}
}

func TestAFailedCreateShowsTheOutputAndMayBeCorrected(t *testing.T) {
	t.Parallel()
	refusal := call(t, http.StatusBadRequest, "POST /templates", `{"name":"mended","steps":[{"run":"echo broken-$((1+1)) >&2; exit 3"}]}`)
	wantMention(t, refusal, "template_build_failed", "step 1", "broken-2")
	var builds []job
	call(t, http.StatusOK, "GET /templates/builds?template=mended", "", &builds)
	e2b := "GET /templates/mended/builds/" + builds[0].ID
	var filtered struct{ Logs, LogEntries []entry }
	for _, route := range []string{"/status?level=error", "/logs?direction=backward&limit=1"} {
		call(t, http.StatusOK, e2b+route, "", &filtered)
	}
	if len(filtered.LogEntries) != 1 || len(filtered.Logs) != 1 || filtered.Logs[0] != filtered.LogEntries[0] || filtered.Logs[0].Level != "error" {
		t.Errorf("the errors and the last entry are %+v", filtered)
	}
	wantMention(t, call(t, http.StatusOK, e2b+"/status?level=error&logsOffset=1", ""), `"logEntries":[]`)
	call(t, http.StatusCreated, "POST /templates", `{"name":"mended"}`)
	wantOutput(t, "mended", "id -un", "user")
}

func TestATemplateOutlivesItsSnapshotAndNeitherIsDeletedForTheOther(t *testing.T) {
	t.Parallel()
	sandbox := daemon.NewSandbox(t, v1.SandboxSpec{})
	daemon.MustShell(t, sandbox, "echo taken > ~/mark")
	call(t, http.StatusCreated, "POST /sandboxes/"+sandbox.Status.SandboxID+"/snapshots", `{"name":"twin"}`)
	build(t, `{"name":"twin","from":"default/twin:default"}`)
	wantMention(t, call(t, http.StatusBadRequest, "DELETE /templates/twin", ""), "a template and a snapshot")
	call(t, http.StatusNoContent, "DELETE /templates/default%2Ftwin%3Adefault", "")
	call(t, http.StatusNotFound, "DELETE /templates/default%2Ftwin%3Adefault", "")
	wantOutput(t, "twin", "cat ~/mark", "taken")

	build(t, `{"name":"twin-child","from":"twin"}`)
	wantMention(t, call(t, http.StatusBadRequest, "DELETE /templates/twin", ""), "template twin-child")
	for _, name := range []string{"twin", "twin-child"} {
		wantMention(t, call(t, http.StatusBadRequest, "POST /templates/build", `{"name":"`+name+`","from":"twin-child"}`), "from itself")
	}
	call(t, http.StatusNoContent, "DELETE /templates/twin-child", "")
	call(t, http.StatusNoContent, "DELETE /templates/twin", "")
	build(t, `{"name":"twin"}`)
}

func TestRepeatedBuildsLeaveFewTagEntries(t *testing.T) {
	t.Parallel()
	for i := range 6 {
		build(t, fmt.Sprintf(`{"name":"often","tags":["default","nightly"],"memoryMB":%d}`, 100+i))
	}
	if tags := stored(t, "often").Spec.Tags; len(tags) > 4 {
		t.Errorf("the tags are %v", tags)
	}
}

func TestLogsOutlastARestartAndUploadURLsUseThePublicOne(t *testing.T) {
	const public = "https://gateway.invalid"
	own := harness.New(t, harness.Options{Flags: []string{"--public-url", public}})
	var made, announced, retained job
	var link struct{ URL string }
	own.MustCall(t, http.MethodPost, "/templates", `{"name":"lasting"}`, http.StatusCreated, &made)
	own.MustCall(t, http.MethodPost, "/v3/templates", `{"name":"lasting"}`, http.StatusAccepted, &announced)
	own.MustCall(t, http.MethodGet, "/templates/lasting/files/a", "", http.StatusCreated, &link)
	harness.Must(t, own.Restart(t.Context()))

	if own.MustCall(t, http.MethodGet, "/templates/builds/"+made.ID+"/logs", "", http.StatusOK, &retained); retained.Status != "ready" || len(retained.Entries) == 0 {
		t.Errorf("the build is %+v", retained)
	}
	send(t, http.StatusNoContent, http.MethodPut, link.URL, strings.NewReader("tar"), nil)
	wantMention(t, own.MustCall(t, http.MethodPost, "/v2/templates/lasting/builds/"+announced.BuildID, `{"fromTemplate":"base"}`, http.StatusNotFound), "Build again")

	proxied := send(t, http.StatusCreated, http.MethodGet, own.URL+"/templates/lasting/files/a", nil, http.Header{"X-Api-Key": {own.APIKey}, "X-Forwarded-For": {"192.0.2.1"}})
	var reply bytes.Buffer
	_, err := reply.ReadFrom(proxied.Body)
	harness.Must(t, err)
	wantMention(t, reply.String(), `"`+public+`/templates/uploads/a?`)
}

func TestAnInheritedServiceGetsAPool(t *testing.T) {
	t.Parallel()
	build(t, `{"name":"serving","start":"sleep 1000","ready":"true","warm":0}`)
	build(t, `{"name":"heir","from":"serving"}`)
	if warm := stored(t, "heir").Spec.Warm; warm != 1 {
		t.Errorf("its pool is %d", warm)
	}
}
