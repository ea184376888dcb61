//go:build linux

package images

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"coppice.dev/coppice/hostdriver"
)

// The real mmdebstrap needs a mirror and minutes; test/packages judges what it built.
// These scripts stand in for it, to test all that happens around it.
const (
	standIn = `#!/bin/bash
		set -e
		root=${*: -2:1} sources=${*: -1}
		for arg; do [[ $arg != --aptopt=* ]] || settings=${arg#*=}; done
		mkdir -p "$root"/{etc/apt/{apt.conf.d,sources.list.d},var/lib/dpkg,mnt}
		cp "$settings" "$root/etc/apt/apt.conf.d/99mmdebstrap"
		cp "$sources" "$root/etc/apt/sources.list.d/0000sources.list"
		cp --parents -L /bin/sh /bin/rm $(ldd /bin/sh /bin/rm | grep -o '/[^ ]*lib[^ ]*' | sort -u) "$root"
	`
	installs = `printf 'Package: hello\nStatus: install ok installed\nArchitecture: all\nMaintainer: m\nDescription: d\nVersion: %s\n' >"$root/var/lib/dpkg/status"`
	hangs    = `mount -t tmpfs left-behind "$root/mnt"
		setsid sleep 987 &
		echo 'I: hanging...'
		wait`
	childFolder = "IMAGES_TEST_FOLDER"
)

func TestMain(m *testing.M) {
	if os.Getenv("COPPICE_ISOLATED") != "1" {
		fmt.Println("these tests mount file systems: run them with hack/test")
		os.Exit(1)
	}
	recipes["tiny"] = recipe{packages: []string{"hello"}, setup: "echo done >/set-up", room: 16 << 20}
	if dir := os.Getenv(childFolder); dir != "" {
		fmt.Println((&Store{dir: dir}).Build(context.Background(), "tiny", os.Stdout))
		return
	}
	m.Run()
}

// newStore also gives apt a source and a setting that hold secrets.
func newStore(t *testing.T) *Store {
	codename, err := debianCodename(osRelease)
	must(t, err)
	useApt(t, map[string]string{
		"sources.list":     "deb [trusted=yes] http://me:hunter2@" + serveArchives(t) + "/Debian " + codename + " main\n",
		"apt.conf.d/proxy": `Acquire::https::Proxy "http://me:hunter2@127.0.0.1:9";`,
	})
	s, err := Open(t.TempDir())
	must(t, err)
	return s
}

func useBootstrap(t *testing.T, script string) {
	bin := t.TempDir()
	write(t, filepath.Join(bin, "mmdebstrap"), standIn+script)
	t.Setenv("PATH", bin+":"+os.Getenv("PATH"))
}

func buildVersion(t *testing.T, s *Store, version string) hostdriver.Image {
	t.Helper()
	useBootstrap(t, fmt.Sprintf(installs, version))
	image, err := s.Build(t.Context(), "tiny", nil)
	must(t, err)
	return image
}

func wantEntries(t *testing.T, s *Store, want int) {
	t.Helper()
	if entries, err := os.ReadDir(s.dir); err != nil || len(entries) != want {
		t.Errorf("the folder holds %v (%v), want %d entries", entries, err, want)
	}
}

func awaitHang(t *testing.T, progress io.Reader) {
	t.Helper()
	var seen []string
	for lines := bufio.NewScanner(progress); lines.Scan(); seen = append(seen, lines.Text()) {
		if lines.Text() == "hanging" {
			return
		}
	}
	t.Fatalf("the build ended early: %q", seen)
}

func wantNothingRunning(t *testing.T) {
	t.Helper()
	if out, err := exec.Command("pgrep", "-af", "^sleep 987").Output(); err == nil {
		t.Errorf("left running: %s", out)
	}
	mounts, err := os.ReadFile("/proc/self/mounts")
	must(t, err)
	if strings.Contains(string(mounts), "left-behind") {
		t.Error("the build's mount is still there")
	}
}

func TestDigestFollowsPackagesAndRecipe(t *testing.T) {
	s := newStore(t)
	first, again, upgraded := buildVersion(t, s, "1"), buildVersion(t, s, "1"), buildVersion(t, s, "2")
	if first != again || first.Digest == upgraded.Digest {
		t.Errorf("got %v, then %v, then %v", first, again, upgraded)
	}
	old := recipes["tiny"]
	t.Cleanup(func() { recipes["tiny"] = old })
	recipes["tiny"] = recipe{packages: old.packages, setup: "true"}
	changed := buildVersion(t, s, "2")
	first.Current, upgraded.Current = false, false
	list, err := s.List(t.Context())
	must(t, err)
	if got, want := fmt.Sprint(list), fmt.Sprint([]hostdriver.Image{changed, upgraded, first}); got != want || !changed.Current {
		t.Errorf("got %s, want %s with only the first current", got, want)
	}
	wantEntries(t, s, 3)
}

func TestBuildUsesTheHostsSecretsAndKeepsNone(t *testing.T) {
	s := newStore(t)
	useBootstrap(t, `grep -q hunter2 "$settings"; grep -q hunter2 "$sources"; `+fmt.Sprintf(installs, "1"))
	image, err := s.Build(t.Context(), "tiny", nil)
	must(t, err)
	root, err := s.Root(image.Digest)
	must(t, err)
	if out, err := exec.Command("grep", "-r", "hunter2", s.dir).Output(); err == nil {
		t.Errorf("kept %s", out)
	}
	for name, want := range map[string]string{"set-up": "done", "etc/apt/sources.list": " http://127.0.0.1:"} {
		if got, err := os.ReadFile(filepath.Join(root, name)); !strings.Contains(string(got), want) {
			t.Errorf("%s holds %q (%v), want %q", name, got, err, want)
		}
	}
}

func TestFailedBuildNamesTheCauseAndLeavesNothing(t *testing.T) {
	s := newStore(t)
	useBootstrap(t, `echo 'E: Failed to fetch http://me:hunter2@mirror.test/hello.deb'; seq 100; exit 25`)
	if _, err := s.Build(t.Context(), "tiny", nil); err == nil || !strings.Contains(err.Error(), "Failed to fetch http://mirror.test/hello.deb") {
		t.Errorf("got %v", err)
	}
	if _, err := s.Build(t.Context(), "bsae", nil); !errors.Is(err, hostdriver.ErrUnsupported) || !strings.Contains(err.Error(), "bsae") {
		t.Errorf("got %v for an unknown name", err)
	}
	wantEntries(t, s, 0)
}

func TestCancelledBuildLeavesNothing(t *testing.T) {
	s := newStore(t)
	useBootstrap(t, hangs)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	progress, writer := io.Pipe()
	done := make(chan error, 1)
	go func() {
		_, err := s.Build(ctx, "tiny", writer)
		_ = writer.Close()
		done <- err
	}()
	awaitHang(t, progress)

	brief, stop := context.WithTimeout(ctx, 50*time.Millisecond)
	defer stop()
	var waiting strings.Builder
	if _, err := s.Build(brief, "tiny", &waiting); !errors.Is(err, context.DeadlineExceeded) || waiting.String() != "waiting for another build\n" {
		t.Errorf("a second build gave %v after %q", err, waiting.String())
	}

	cancel()
	if err := <-done; !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
	wantNothingRunning(t)
	wantEntries(t, s, 0)
}

func TestBuildDiesWithItsProcessAndTheNextClearsUp(t *testing.T) {
	s := newStore(t)
	useBootstrap(t, hangs)
	child := exec.Command("/proc/self/exe")
	child.Env = append(os.Environ(), childFolder+"="+s.dir)
	progress, err := child.StdoutPipe()
	must(t, err)
	must(t, child.Start())
	awaitHang(t, progress)
	must(t, child.Process.Kill())
	_ = child.Wait()
	if list, err := s.List(t.Context()); err != nil || len(list) != 0 {
		t.Errorf("half an image is listed: %v, %v", list, err)
	}
	buildVersion(t, s, "1")
	wantNothingRunning(t)
	wantEntries(t, s, 1)
}

func TestFullDiskIsRefusedBeforeBuilding(t *testing.T) {
	s := newStore(t)
	must(t, unix.Mount("small", s.dir, "tmpfs", 0, "size=1m"))
	t.Cleanup(func() { must(t, unix.Unmount(s.dir, 0)) })
	if _, err := s.Build(t.Context(), "tiny", nil); !errors.Is(err, hostdriver.ErrFull) {
		t.Errorf("got %v", err)
	}
}

func TestRemovingALinkedImageSparesTheOriginal(t *testing.T) {
	owner := newStore(t)
	image := buildVersion(t, owner, "1")
	borrower, err := Open(t.TempDir())
	must(t, err)
	target, _ := owner.entry(image.Digest)
	link, _ := borrower.entry(image.Digest)
	must(t, os.Symlink(target, link))
	if list, err := borrower.List(t.Context()); err != nil || len(list) != 1 || list[0] != image {
		t.Errorf("got %v, %v", list, err)
	}
	for _, s := range []*Store{borrower, owner} {
		root, err := s.Root(image.Digest)
		must(t, err)
		_, err = os.Stat(filepath.Join(root, "set-up"))
		must(t, err)
		for _, digest := range []string{image.Digest, image.Digest, "sha256:", "sha256:.."} {
			must(t, s.Remove(t.Context(), digest))
			if _, err := s.Root(digest); !errors.Is(err, hostdriver.ErrNotFound) {
				t.Errorf("Root(%s) gave %v", digest, err)
			}
		}
		wantEntries(t, s, 0)
	}
}
