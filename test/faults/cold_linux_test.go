package faults

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"strings"
	"sync/atomic"
	"testing"

	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "coppice.dev/coppice/apis/v1"
	"coppice.dev/coppice/test/harness"
)

// coldRig is a daemon with cold storage, and a small sandbox with a file and a process to lose.
type coldRig struct {
	*harness.Daemon
	t        *testing.T
	s3       *harness.S3
	sandbox  *v1.Sandbox
	snapshot *v1.Snapshot
	checksum string
}

func newColdRig(t *testing.T) *coldRig {
	r := &coldRig{t: t, s3: harness.NewS3(t)}
	r.Daemon = harness.New(t, r.s3.ColdOptions())
	small := r.Import(t, harness.SmallArchive(t).File(t))
	r.sandbox = r.NewSandbox(t, v1.SandboxSpec{Snapshot: small.Name})
	r.Delete(t, small)
	r.checksum = r.MustShell(t, r.sandbox, `head -c 500000 /dev/urandom >data; sha256sum data; sleep 9999 &>/dev/null & echo $! >pid`)
	r.snapshot = &v1.Snapshot{Spec: v1.SnapshotSpec{Sandbox: r.sandbox.Name}}
	r.Create(t, r.snapshot)
	r.AwaitReady(t, r.snapshot)
	return r
}

// change does not reread the object, since the daemon may be about to crash.
func (r *coldRig) change(object client.Object, spec string) {
	r.t.Helper()
	_ = r.Client.Patch(r.t.Context(), object, client.RawPatch("application/merge-patch+json", []byte(`{"spec":`+spec+`}`)))
}

func (r *coldRig) coolSandbox() {
	r.change(r.sandbox, `{"paused":true,"lifecycle":{"coldAfter":"1ms"}}`)
}
func (r *coldRig) warmSandbox() { r.change(r.sandbox, `{"paused":false}`) }

func (r *coldRig) coolSnapshot() { r.change(r.snapshot, `{"coldAfter":"1ms","warm":0}`) }
func (r *coldRig) warmSnapshot() { r.change(r.snapshot, `{"warm":1}`) }

func (r *coldRig) awaitSandbox(cold bool) {
	r.t.Helper()
	r.Await(r.t, r.sandbox, fmt.Sprint("has cold: ", cold), func() bool { return (r.sandbox.Status.Cold != nil) == cold })
	if !cold {
		r.AwaitReady(r.t, r.sandbox)
		r.intact(r.sandbox)
	}
}

func (r *coldRig) awaitSnapshot(cold bool) {
	r.t.Helper()
	r.Await(r.t, r.snapshot, fmt.Sprint("has cold: ", cold), func() bool { return (r.snapshot.Status.Cold != nil) == cold })
	if !cold {
		fork := &v1.Sandbox{Spec: v1.SandboxSpec{Snapshot: r.snapshot.Name}}
		harness.Must(r.t, r.CreateSandbox(r.t.Context(), fork))
		r.intact(fork)
		r.Delete(r.t, fork)
	}
}

func (r *coldRig) intact(sandbox *v1.Sandbox) {
	r.t.Helper()
	if got := r.MustShell(r.t, sandbox, "sha256sum data"); got != r.checksum {
		r.t.Fatalf("the file's checksum is %q, and was %q", got, r.checksum)
	}
}

func (r *coldRig) resumesWithItsProcess() {
	r.t.Helper()
	r.warmSandbox()
	r.awaitSandbox(false)
	r.MustShell(r.t, r.sandbox, "kill -0 $(cat pid)")
}

func (r *coldRig) shows(object client.Object, words string) {
	r.t.Helper()
	harness.Eventually(r.t, func() error {
		if message := r.AwaitCondition(r.t, object, v1.ConditionReconciling, v1.ReasonColdStorageError); !strings.Contains(message, words) {
			return fmt.Errorf("%q does not say %q", message, words)
		}
		return nil
	})
}

// intercept puts a proxy before the bucket, which shows each object that is read to see first.
func (r *coldRig) intercept(see func(*http.Response)) {
	server, err := url.Parse(r.s3.Endpoint)
	harness.Must(r.t, err)
	proxy := httputil.NewSingleHostReverseProxy(server)
	proxy.ModifyResponse = func(response *http.Response) error {
		if request := response.Request; request.Method == http.MethodGet && request.URL.RawQuery == "" {
			see(response)
		}
		return nil
	}
	front := httptest.NewServer(proxy)
	r.t.Cleanup(front.Close)
	r.Flags = append(r.Flags, "--cold-endpoint", front.URL)
	harness.Must(r.t, r.Restart(r.t.Context()))
}

func TestAResumeDuringTheUploadCancelsItAndLosesNothing(t *testing.T) {
	t.Parallel()
	r := newColdRig(t)
	var held atomic.Int32
	r.intercept(func(response *http.Response) {
		if request := response.Request; strings.Contains(request.URL.Path, "/layers/") && held.Add(1) == 1 {
			<-request.Context().Done()
		}
	})
	r.coolSandbox()
	harness.Eventually(t, func() error {
		if held.Load() == 0 {
			return errors.New("the layer is not being read back")
		}
		return nil
	})
	r.resumesWithItsProcess()
	r.s3.AwaitCount(t, 0)
	r.AwaitStored(t, 1, r.sandbox)

	// The next move has what was written since.
	r.checksum = r.MustShell(t, r.sandbox, "echo later >>data; sha256sum data")
	r.coolSandbox()
	r.awaitSandbox(true)
	r.warmSandbox()
	r.awaitSandbox(false)
}

func TestABucketThatIsDownFullOrSilentLosesNothing(t *testing.T) {
	t.Parallel()
	r := newColdRig(t)
	r.s3.Stop()
	r.coolSandbox()
	r.shows(r.sandbox, "does not answer")
	r.resumesWithItsProcess()

	r.s3.Start(t)
	free := r.s3.Fill(t)
	r.coolSandbox()
	r.coolSnapshot()
	r.shows(r.sandbox, "has room")
	r.shows(r.snapshot, "has room")
	r.resumesWithItsProcess()
	free()
	r.awaitSnapshot(true)

	resume := r.s3.Hang(t)
	r.coolSandbox()
	r.Await(t, r.sandbox, "is paused", func() bool { return r.sandbox.Status.Pause != nil })
	r.resumesWithItsProcess()
	resume()

	r.coolSandbox()
	r.awaitSandbox(true)
	r.s3.AwaitCount(t, 3)
	r.s3.Stop()
	reply := r.MustCall(t, "POST", "/sandboxes/"+r.sandbox.Status.SandboxID+"/connect", "{}", http.StatusServiceUnavailable)
	if !strings.Contains(reply, "does not answer") {
		t.Errorf("the reply is %s", reply)
	}
	// A deletion does not wait for the bucket, and is carried out even after a restart.
	r.Delete(t, r.snapshot)
	r.Kill9()
	r.s3.Start(t)
	harness.Must(t, r.Restart(t.Context()))
	r.warmSandbox()
	r.awaitSandbox(false)
	r.s3.AwaitCount(t, 0)
	r.AwaitStored(t, 0, r.sandbox)
}

func TestDamagedBytesAreNeverTakenForTheFiles(t *testing.T) {
	t.Parallel()
	r := newColdRig(t)
	var mended atomic.Bool
	r.intercept(func(response *http.Response) {
		if !mended.Load() {
			_, _ = io.CopyN(io.Discard, response.Body, 1)
			response.Body = io.NopCloser(io.MultiReader(strings.NewReader("?"), response.Body))
		}
	})
	r.coolSandbox()
	r.shows(r.sandbox, "damaged bytes")
	r.resumesWithItsProcess()
	mended.Store(true)

	r.coolSandbox()
	r.coolSnapshot()
	r.awaitSandbox(true)
	r.awaitSnapshot(true)
	keys := []string{r.sandbox.Status.Cold.Key, r.snapshot.Status.Cold.Key}
	for _, key := range keys {
		r.s3.Damage(t, key)
	}
	r.warmSandbox()
	r.warmSnapshot()
	r.shows(r.sandbox, "damaged bytes for "+keys[0])
	r.shows(r.snapshot, "damaged bytes for "+keys[1])
	for _, key := range keys {
		r.s3.Damage(t, key)
	}
	r.awaitSandbox(false)
	r.awaitSnapshot(false)
	r.s3.AwaitCount(t, 0)
}

func TestAHostThatLosesItsStoreDeletesNoArchive(t *testing.T) {
	t.Parallel()
	r := newColdRig(t)
	r.coolSandbox()
	r.awaitSandbox(true)
	harness.Must(t, r.Stop())
	harness.Must(t, os.RemoveAll(r.Dir+"/store"))
	harness.Must(t, r.Restart(t.Context()))
	harness.Eventually(t, func() error {
		if !strings.Contains(r.Log(), "no object owns a disk") {
			return errors.New("the sweep has not set the sandbox aside")
		}
		return nil
	})
	harness.Must(t, r.Restart(t.Context()))
	r.NewSandbox(t, v1.SandboxSpec{})
	r.s3.AwaitCount(t, 2)
}

func TestARestoreFromABucketThatIsDownIsRefusedForGood(t *testing.T) {
	t.Parallel()
	r := newColdRig(t)
	r.coolSnapshot()
	r.awaitSnapshot(true)
	r.s3.Stop()
	r.MustShell(t, r.sandbox, "echo later >note")
	route, body := "/sandboxes/"+r.sandbox.Status.SandboxID+"/restore", fmt.Sprintf(`{"snapshotID":%q}`, r.snapshot.Name)
	if refusal := r.MustCall(t, http.MethodPost, route, body, http.StatusServiceUnavailable); !strings.Contains(refusal, "cold_storage_unavailable") {
		t.Errorf("the refusal is %s", refusal)
	}
	r.s3.Start(t)
	r.warmSnapshot()
	r.awaitSnapshot(false)
	r.MustShell(t, r.sandbox, "read note <note")

	r.coolSnapshot()
	r.awaitSnapshot(true)
	r.MustCall(t, http.MethodPost, route, body, http.StatusOK)
	r.MustShell(t, r.sandbox, "test ! -e note")
}
