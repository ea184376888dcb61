package store

import (
	"bytes"
	"context"
	"log/slog"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	clientscheme "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"

	v1 "coppice.dev/coppice/apis/v1"
)

// logged holds every line of level Info or above, from all stores of this process.
var logged logBuffer

type logBuffer struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (b *logBuffer) Write(line []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	_, _ = os.Stderr.Write(line)
	return b.text.Write(line)
}

func (b *logBuffer) take() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	defer b.text.Reset()
	return b.text.String()
}

var testScheme = runtime.NewScheme()

func TestMain(m *testing.M) {
	slog.SetDefault(slog.New(slog.NewTextHandler(&logged, nil)))
	ctrllog.SetLogger(logr.Discard())
	utilruntime.Must(clientscheme.AddToScheme(testScheme))
	utilruntime.Must(v1.AddToScheme(testScheme))
	os.Exit(m.Run())
}

// fixture is a real store and a client of it.
type fixture struct {
	*Store
	testing.TB
	ctx     context.Context
	client  client.WithWatch
	options Options
	tuning  tuning
}

func newFixture(t testing.TB, adjust ...func(*fixture)) *fixture {
	f := &fixture{TB: t, ctx: t.Context(), options: Options{Dir: t.TempDir(), Version: "v0.1.0-3-gabc+dirty"}, tuning: defaultTuning}
	for _, change := range adjust {
		change(f)
	}
	f.restart()
	return f
}

func (f *fixture) restart() {
	f.Helper()
	if f.Store != nil {
		f.must(f.Close())
	}
	store, err := start(f.ctx, f.options, f.tuning)
	f.must(err)
	f.Cleanup(func() { _ = store.Close() })
	f.Store, f.client = store, f.clientFor(store.Config())
}

func (f *fixture) clientFor(config *rest.Config) client.WithWatch {
	f.Helper()
	c, err := client.NewWithWatch(config, client.Options{Scheme: testScheme})
	f.must(err)
	return c
}

func (f *fixture) must(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

func (f *fixture) refused(err error, fragments ...string) {
	f.Helper()
	for _, fragment := range fragments {
		if err == nil || !strings.Contains(err.Error(), fragment) {
			f.Fatalf("got error %v, want one with %q", err, fragment)
		}
	}
}

func (f *fixture) create(objects ...client.Object) {
	f.Helper()
	for _, object := range objects {
		f.must(f.client.Create(f.ctx, object))
	}
}

// exists also reloads the object.
func (f *fixture) exists(object client.Object) bool {
	f.Helper()
	err := f.client.Get(f.ctx, client.ObjectKeyFromObject(object), object)
	if apierrors.IsNotFound(err) {
		return false
	}
	f.must(err)
	return true
}

func (f *fixture) eventually(what string, holds func() bool) {
	f.Helper()
	err := wait.PollUntilContextTimeout(f.ctx, 10*time.Millisecond, time.Minute, true, func(context.Context) (bool, error) { return holds(), nil })
	if err != nil {
		f.Fatalf("never saw that %s", what)
	}
}

func (f *fixture) awaitGone(objects ...client.Object) {
	f.Helper()
	for _, object := range objects {
		f.eventually(object.GetName()+" is gone", func() bool { return !f.exists(object) })
	}
}

func (f *fixture) awaitDeleting(object client.Object) {
	f.Helper()
	f.eventually(object.GetName()+" is being deleted", func() bool { return f.exists(object) && object.GetDeletionTimestamp() != nil })
}

// drainCollector returns once the collector has judged what was written before.
func (f *fixture) drainCollector() {
	f.Helper()
	marker := secret("default", "marker")
	marker.OwnerReferences = []metav1.OwnerReference{{APIVersion: "v1", Kind: "Secret", Name: "nobody", UID: "none"}}
	f.create(marker)
	f.awaitGone(marker)
}

func (f *fixture) merge(object client.Object, patch string) error {
	return f.client.Patch(f.ctx, object, client.RawPatch(types.MergePatchType, []byte(patch)))
}

// finalize does what the object's controller would.
func (f *fixture) finalize(object client.Object) {
	f.Helper()
	f.must(f.merge(object, `{"metadata":{"finalizers":null}}`))
}

func named(namespace, name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: namespace, Name: name}
}

func sandbox(namespace, name string) *v1.Sandbox {
	return &v1.Sandbox{ObjectMeta: named(namespace, name)}
}

func secret(namespace, name string) *corev1.Secret {
	return &corev1.Secret{ObjectMeta: named(namespace, name)}
}

func namespace(name string) *corev1.Namespace { return &corev1.Namespace{ObjectMeta: named("", name)} }
