//go:build full

package gitops

import (
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "coppice.dev/coppice/apis/v1"
	"coppice.dev/coppice/test/harness"
)

func TestARefIsABranchATagOrACommit(t *testing.T) {
	f := newFleet(t)
	source := f.follow("main", v1.GitSourceSpec{})
	f.refused(source, "the repository is empty")
	old := f.commit(files{"p.yaml": policy("p"), "large": strings.Repeat("alike\n", 9999)})
	tagged := f.commit(files{"similar": strings.Repeat("alike\n", 9998)})
	f.git("tag", "-a", "-m", "one", "v1")
	f.git("tag", "both")
	side := f.commit(nil)
	f.git("branch", "both")
	head := f.commit(nil)
	f.git("config", "uploadpack.allowReachableSHA1InWant", "true")
	for ref, want := range map[string]string{"v1": tagged, "refs/heads/both": side, "main": head, strings.ToUpper(old): old} {
		daemon.Patch(t, source, `{"ref": "`+ref+`"}`)
		if daemon.AwaitReady(t, source); source.Status.Commit != want {
			t.Errorf("%s gave %s, want %s", ref, source.Status.Commit, want)
		}
	}
	for ref, want := range map[string]string{"both": "both a branch and a tag", old[:8]: "whole hash", strings.Repeat("a", 40): "did not hand out"} {
		daemon.Patch(t, source, `{"ref": "`+ref+`"}`)
		f.refused(source, want)
	}
}

func TestWrongCredentialsAreNamedAndMendedOnesTakeEffect(t *testing.T) {
	f := newFleet(t)
	f.commit(files{"p.yaml": policy("p")})
	server := httptest.NewTLSServer(f.overHTTP("sesame"))
	defer server.Close()
	authority := string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}))
	source := f.follow("main", v1.GitSourceSpec{URL: server.URL + "/fleet.git", Secret: "login"})
	f.refused(source, "the Secret login is missing")
	f.secret("login", map[string]string{"token": "sesame"})
	f.refused(source, "certificate")
	f.secret("login", map[string]string{"token": "barley", "ca.crt": authority})
	f.refused(source, "refuses access")
	f.secret("login", map[string]string{"token": "sesame", "ca.crt": authority})
	daemon.AwaitReady(t, source)

	key, private := newKey(t)
	_, otherPrivate := newKey(t)
	address, knownHost := f.overSSH(key.PublicKey())
	_, otherHost := f.overSSH(key.PublicKey())
	daemon.Patch(t, source, `{"url": "ssh://`+address+f.dir+`-gone"}`)
	for want, pair := range map[string][2]string{
		"needs a Secret with":         {private, ""},
		"has no line for":             {private, otherHost},
		"is not the one in":           {private, strings.Fields(knownHost)[0] + " " + strings.SplitN(otherHost, " ", 2)[1]},
		"as a deploy key":             {otherPrivate, knownHost},
		"cannot be used":              {"ssh-ed25519 AAAA", knownHost},
		"does not appear to be a git": {private, knownHost},
	} {
		f.secret("login", map[string]string{"ssh-privatekey": pair[0], "known_hosts": pair[1]})
		f.refused(source, want)
	}
}

func TestAServerThatFloodsOrRedirectsIsRefused(t *testing.T) {
	f := newFleet(t)
	f.commit(files{"p.yaml": policy("p")})
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.HasPrefix(r.URL.Path, "/moved") {
			http.Redirect(w, r, f.url+"/info/refs?service=git-upload-pack", http.StatusFound)
			return
		}
		ref := strings.Repeat("a", 40) + " refs/heads/" + strings.Repeat("b", 4000)
		_, _ = fmt.Fprintf(w, "%04x%s\x00\n", len(ref)+6, ref)
		for range 5000 {
			_, _ = fmt.Fprintf(w, "%04x%s\n", len(ref)+5, ref)
		}
	}))
	defer server.Close()
	f.refused(f.follow("moved", v1.GitSourceSpec{URL: server.URL + "/moved"}), "redirects to another server")
	f.refused(f.follow("flood", v1.GitSourceSpec{URL: server.URL + "/flood"}), "more than the limit of 16 MiB")

	f.commit(files{"zeros": string(make([]byte, 1<<20))})
	blob := f.git("rev-parse", "HEAD:zeros")
	var entries []string
	for i := range 257 {
		entries = append(entries, "--cacheinfo", "100644,"+blob+",copy"+fmt.Sprint(i))
	}
	f.git(append([]string{"update-index", "--add"}, entries...)...)
	f.git("commit", "-qm", "many")
	f.refused(f.follow("large", v1.GitSourceSpec{}), "over the limit of 256 MiB")
}

func TestSilentServersHoldUpNeitherCreatesNorOtherSourcesNorRepairs(t *testing.T) {
	f := newFleet(t)
	f.commit(files{"p.yaml": policy("p")})
	var silent atomic.Bool
	var waiting atomic.Int32
	backend := f.overHTTP("")
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !silent.Load() {
			backend.ServeHTTP(w, r)
			return
		}
		waiting.Add(1)
		defer waiting.Add(-1)
		<-r.Context().Done()
	}))
	defer server.Close()
	defer server.CloseClientConnections()
	sources := []*v1.GitSource{f.follow("main", v1.GitSourceSpec{URL: server.URL + "/fleet.git", Interval: &metav1.Duration{Duration: time.Second}})}
	daemon.AwaitReady(t, sources[0])
	silent.Store(true)
	for _, name := range []string{"a", "b", "c", "d", "e"} {
		sources = append(sources, f.follow(name, v1.GitSourceSpec{URL: server.URL + "/fleet.git"}))
	}
	daemon.Await(t, sources[0], "waits with the others", func() bool { return waiting.Load() == 6 })

	daemon.NewSandbox(t, v1.SandboxSpec{})
	f.commit(files{"other/q.yaml": policy("q")})
	daemon.AwaitReady(t, f.follow("other", v1.GitSourceSpec{Path: "other"}))
	p := &v1.NetworkPolicy{ObjectMeta: f.named("p")}
	f.reread(p)
	deleted := p.UID
	harness.Must(t, daemon.Client.Delete(t.Context(), p))
	daemon.Await(t, p, "is made again", func() bool { return p.UID != deleted })

	for _, source := range sources {
		daemon.Delete(t, source)
	}
	daemon.Await(t, p, "has seen the fetches end", func() bool { return waiting.Load() == 0 })
}

func TestASourceLooksAtEachIntervalAndWritesNothingAtRest(t *testing.T) {
	f := newFleet(t)
	var looks, downloads atomic.Int32
	backend := f.overHTTP("")
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if looks.Add(1); r.Method == http.MethodPost {
			downloads.Add(1)
		}
		backend.ServeHTTP(w, r)
	}))
	defer server.Close()
	f.commit(files{"p.yaml": policy("p")})
	source := f.follow("main", v1.GitSourceSpec{URL: server.URL + "/fleet.git", Interval: &metav1.Duration{Duration: time.Second}})
	daemon.AwaitReady(t, source)
	// The store completes or rewrites each of these.
	hash := f.commit(files{"all.yaml": manifest("Sandbox", "a", "resources: {memory: 0.25Gi, cpu: 1}\npaused: false\nenv:") + manifest("Volume", "v", "") +
		"---\n{apiVersion: v1, kind: Secret, metadata: {name: s}, stringData: {a: b}}"})
	f.awaitHealth(source, "Secret/s=Ready NetworkPolicy/p=Ready Volume/v=Ready Sandbox/a=Ready")

	versions := func() string {
		return f.coppice("get", "coppice,secrets", "-o", "jsonpath={.items[*].metadata.resourceVersion}").Must(t)
	}
	rest := func() {
		from := looks.Load()
		daemon.Await(t, source, "has looked four times", func() bool { return looks.Load() >= from+4 })
	}
	rest()
	before, downloaded := versions(), downloads.Load()
	if rest(); versions() != before || downloads.Load() != downloaded || source.Status.Commit != hash {
		t.Errorf("at rest %s became %s, with %d downloads", before, versions(), downloads.Load()-downloaded)
	}
	daemon.Kill9()
	harness.Must(t, daemon.Restart(t.Context()))
	if rest(); source.Status.Commit != hash || source.Status.Healthy != "4/4" {
		t.Errorf("after a restart: %+v", source.Status)
	}
	if events := f.coppice("get", "events").Must(t); strings.Contains(events, "PutBack") {
		t.Errorf("something was put back that nobody had edited: %s", events)
	}
}
