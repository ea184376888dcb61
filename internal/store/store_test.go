package store

import (
	"bytes"
	"context"
	"io/fs"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	eventsv1 "k8s.io/api/events/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/version"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "coppice.dev/coppice/apis/v1"
)

func (f *fixture) operatorConfig() *rest.Config {
	config, err := clientcmd.RESTConfigFromKubeConfig(f.Kubeconfig())
	f.must(err)
	config.QPS = -1
	return config
}

func TestARestartKeepsObjectsAndTheKubeconfigAndIsSilent(t *testing.T) {
	logged.take()
	f := newFixture(t)
	operator := f.operatorConfig()
	box := sandbox("default", "kept")
	f.must(f.clientFor(operator).Create(f.ctx, box))
	for _, c := range []client.WithWatch{f.client, f.clientFor(operator)} {
		open, err := c.Watch(f.ctx, &v1.SandboxList{})
		f.must(err)
		defer open.Stop()
	}
	revision, stale := f.Revision(), f.client

	f.restart()
	again := &v1.Sandbox{}
	f.must(f.clientFor(operator).Get(f.ctx, client.ObjectKeyFromObject(box), again))
	if again.UID != box.UID || f.Revision() != revision {
		t.Errorf("uid %s became %s, revision %d became %d", box.UID, again.UID, revision, f.Revision())
	}
	f.refused(stale.Get(f.ctx, client.ObjectKeyFromObject(box), again), "stopped")
	f.must(f.Healthy())
	f.must(f.Close())
	f.refused(f.Healthy(), "stopped")
	time.Sleep(200 * time.Millisecond) // for goroutines that log on their way out
	if text := logged.take(); text != "" {
		t.Errorf("logged:\n%s", text)
	}
}

func TestATakenPortIsReplacedUnlessItWasAskedFor(t *testing.T) {
	f := newFixture(t)
	address := strings.TrimPrefix(f.operatorConfig().Host, "https://")
	_, err := Start(f.ctx, Options{Dir: t.TempDir(), Listen: address})
	f.refused(err, address, "in use")
	f.must(f.Close())
	squatter, err := net.Listen("tcp", address)
	f.must(err)
	defer func() { _ = squatter.Close() }()
	f.restart()
	f.must(f.clientFor(f.operatorConfig()).Create(f.ctx, sandbox("default", "moved")))
}

func TestAFolderServesOneStoreAtATime(t *testing.T) {
	f := newFixture(t)
	_, err := Start(f.ctx, f.options)
	f.refused(err, "in use by another store")
	before := f.Kubeconfig()
	f.restart()
	if !bytes.Equal(before, f.Kubeconfig()) {
		t.Error("the refused start changed the kubeconfig")
	}
}

func TestAStartCancelledAtAnyPointLeavesAUsableFolder(t *testing.T) {
	options := Options{Dir: t.TempDir()}
	for _, patience := range []int{0, 5, 20, 60, 120, 200} {
		ctx, cancel := context.WithTimeout(t.Context(), time.Duration(patience)*time.Millisecond)
		if store, err := Start(ctx, options); err == nil {
			_ = store.Close()
		}
		cancel()
	}
	f := newFixture(t, func(f *fixture) { f.options = options })
	f.create(sandbox("default", "works"))
}

func TestOnlyTheOperatorGetsIn(t *testing.T) {
	f := newFixture(t, func(f *fixture) { f.options.PublicHosts = []string{"store.test"} })
	status := func(token, method, path string) int {
		config := f.operatorConfig()
		config.BearerToken, config.ServerName = token, "store.test"
		httpClient, err := rest.HTTPClientFor(config)
		f.must(err)
		request, err := http.NewRequestWithContext(f.ctx, method, config.Host+path, nil)
		f.must(err)
		response, err := httpClient.Do(request)
		f.must(err)
		_ = response.Body.Close()
		return response.StatusCode
	}
	token := f.operatorConfig().BearerToken
	for _, c := range []struct {
		token, method, path string
		want                int
	}{
		{token, "GET", "/readyz", 200},
		{token, "GET", "/openapi/v2", 200},
		{"", "GET", "/readyz", 401},
		{"", "GET", "/api/v1/secrets", 401},
		{token + "x", "GET", "/api/v1/secrets", 401},
		{token, "GET", "/debug/pprof/heap", 404},
		{token, "DELETE", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/sandboxes.coppice.dev", 403},
	} {
		if got := status(c.token, c.method, c.path); got != c.want {
			t.Errorf("%s %s with a token of %d characters: %d, want %d", c.method, c.path, len(c.token), got, c.want)
		}
	}
}

func TestTheVersionParsesAndNamesTheProduct(t *testing.T) {
	f := newFixture(t)
	info, err := discovery.NewDiscoveryClientForConfigOrDie(f.Config()).ServerVersion()
	f.must(err)
	parsed, err := version.ParseSemantic(info.GitVersion)
	f.must(err)
	if parsed.Major() != 1 || parsed.BuildMetadata() != "coppice.v0.1.0-3-gabc.dirty" {
		t.Errorf("version %s", info.GitVersion)
	}
}

func TestInformersSyncOnAQuietStoreAndSeeWrites(t *testing.T) {
	f := newFixture(t)
	informers, err := cache.New(f.Config(), cache.Options{Scheme: testScheme})
	f.must(err)
	go func() { _ = informers.Start(f.ctx) }()
	ctx, cancel := context.WithTimeout(f.ctx, time.Minute)
	defer cancel()
	informers.WaitForCacheSync(ctx)
	for _, object := range []client.Object{
		sandbox("default", "a"), secret("default", "b"), namespace("c"), &coordinationv1.Lease{ObjectMeta: named("default", "d")},
	} {
		key := client.ObjectKeyFromObject(object)
		if err := informers.Get(ctx, key, object); !apierrors.IsNotFound(err) {
			t.Fatalf("%T before its creation: %v", object, err)
		}
		f.create(object)
		f.eventually("the informer has "+key.Name, func() bool { return informers.Get(ctx, key, object) == nil })
	}
}

func TestAWatchThatNobodyReadsEndsWithItsContext(t *testing.T) {
	f := newFixture(t)
	ctx, cancel := context.WithCancel(f.ctx)
	watcher, err := f.client.Watch(ctx, &v1.SandboxList{})
	f.must(err)
	f.create(sandbox("default", "a"), sandbox("default", "b"), sandbox("default", "c"))
	if event := <-watcher.ResultChan(); event.Type != watch.Added {
		t.Fatalf("first event: %+v", event)
	}
	cancel()
	f.eventually("the watch ends", func() bool { _, open := <-watcher.ResultChan(); return !open })
}

func TestSecretsAreEncryptedAndNeedTheirKey(t *testing.T) {
	f := newFixture(t)
	const hidden, shown = "hidden-in-a-secret", "shown-in-a-sandbox"
	password, box := secret("default", "password"), sandbox("default", "control")
	password.StringData, box.Spec.Metadata = map[string]string{"value": hidden}, map[string]string{"value": shown}
	f.create(password, box)
	f.must(f.Close())

	found := map[string]bool{}
	f.must(filepath.WalkDir(f.options.Dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		content, err := os.ReadFile(path)
		for _, text := range []string{hidden, "aGlkZGVuLWluLWEtc2VjcmV0", shown} {
			found[text] = found[text] || bytes.Contains(content, []byte(text))
		}
		return err
	}))
	if found[hidden] || found["aGlkZGVuLWluLWEtc2VjcmV0"] || !found[shown] {
		t.Errorf("found on disk: %v", found)
	}

	keyFile := filepath.Join(f.options.Dir, "secrets.key")
	key, err := os.ReadFile(keyFile)
	f.must(err)
	f.must(os.Remove(keyFile))
	_, err = Start(f.ctx, f.options)
	f.refused(err, "secrets.key is missing")
	f.must(os.WriteFile(keyFile, bytes.Repeat([]byte("0"), 64), 0o600))
	_, err = Start(f.ctx, f.options)
	f.refused(err, "not the key")
	f.must(os.WriteFile(keyFile, key, 0o600))
	f.restart()
	if read := secret("default", "password"); !f.exists(read) || string(read.Data["value"]) != hidden || read.Type != corev1.SecretTypeOpaque {
		t.Errorf("read back %+v", read)
	}
}

func TestSecretsKeepTheirStockRules(t *testing.T) {
	f := newFixture(t)
	sealed := secret("default", "sealed")
	sealed.Immutable, sealed.StringData = ptr.To(true), map[string]string{"a": "1"}
	f.create(sealed)
	f.refused(f.merge(sealed, `{"stringData":{"a":"2"}}`), "immutable")
	f.must(f.merge(sealed, `{"metadata":{"labels":{"a":"b"}}}`))
	odd := secret("default", "odd")
	odd.StringData = map[string]string{"../key": "1"}
	f.refused(f.client.Create(f.ctx, odd), "data[../key]")
}

func TestEventsOfBothGroupsAreOneListAndExpire(t *testing.T) {
	f := newFixture(t, func(f *fixture) { f.tuning.eventTTL = 5 * time.Second })
	about := corev1.ObjectReference{Kind: "Sandbox", Namespace: "default", Name: "box"}
	older := &corev1.Event{ObjectMeta: named("default", "a"), InvolvedObject: about, Message: "from core"}
	newer := &eventsv1.Event{ObjectMeta: named("default", "b"), Regarding: about, Note: "from events.k8s.io", EventTime: metav1.NowMicro()}
	f.create(older, newer, &corev1.Event{ObjectMeta: named("default", "unrelated")})
	before := newer.DeepCopy()
	newer.Series = &eventsv1.EventSeries{Count: 2, LastObservedTime: metav1.NowMicro()}
	f.must(f.client.Patch(f.ctx, newer, client.StrategicMergeFrom(before)))

	var core corev1.EventList
	f.must(f.client.List(f.ctx, &core, client.MatchingFields{"involvedObject.name": "box"}))
	if len(core.Items) != 2 || core.Items[1].Message != newer.Note || core.Items[1].Series.Count != 2 {
		t.Errorf("core view: %+v", core.Items)
	}
	var modern eventsv1.EventList
	f.must(f.client.List(f.ctx, &modern, client.MatchingFields{"regarding.name": "box"}))
	if len(modern.Items) != 2 || modern.Items[0].Note != older.Message {
		t.Errorf("events.k8s.io view: %+v", modern.Items)
	}
	f.awaitGone(older, newer)
}

// BenchmarkCreateAndReport is the store's share of a sandbox create: two writes, each seen by a watch.
func BenchmarkCreateAndReport(b *testing.B) {
	f := newFixture(b)
	watcher, err := f.client.Watch(f.ctx, &v1.SandboxList{})
	f.must(err)
	defer watcher.Stop()
	for b.Loop() {
		box := sandbox("default", "")
		box.GenerateName, box.Spec.Lifecycle.Timeout = "box-", &metav1.Duration{Duration: time.Minute}
		f.create(box)
		<-watcher.ResultChan()
		box.Status = v1.SandboxStatus{
			Phase: v1.SandboxRunning, SandboxID: "id", Addresses: []string{"192.0.2.1"}, StartedAt: ptr.To(metav1.NowMicro()),
			Conditions: []metav1.Condition{{Type: v1.ConditionReady, Status: metav1.ConditionTrue, Reason: v1.ReasonRunning, LastTransitionTime: metav1.Now()}},
		}
		f.must(f.client.Status().Update(f.ctx, box))
		<-watcher.ResultChan()
	}
}
