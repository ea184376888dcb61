//go:build linux

package freebsd

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"coppice.dev/coppice/hostdriver"
	"coppice.dev/coppice/test/harness"
)

func TestALinkAtAMountPointNeverLeadsAMountOutside(t *testing.T) {
	m := newMachine(t)
	d := m.serve(m.Host, nil)
	object := newObject()
	instance := d.reconcile(object).Instance
	root, err := os.Readlink("/var/run/coppice-" + string(m.config.Installation) + "/roots/" + string(instance))
	must(t, err)
	harness.Eventually(t, func() error { return d.StopSandbox(t.Context(), object.UID) })
	outside := t.TempDir()
	must(t, os.Remove(filepath.Join(root, "run")))
	must(t, os.Symlink(outside, filepath.Join(root, "run")))

	if _, err := d.ReconcileSandbox(t.Context(), object, onlyBase); err == nil || !strings.Contains(err.Error(), "/run: it is not a folder") {
		t.Errorf("starting again gave %v", err)
	}
	if files, _ := os.ReadDir(outside); len(files) > 0 || strings.Contains(fmt.Sprint(m.Inventory()), outside) {
		t.Errorf("outside are %v, and the host has %q", files, m.Inventory())
	}
	d.stop()
	m.purge()
}

// openFolder stands for a volume: a folder of the host in which any user may write.
func openFolder(t *testing.T, note string) string {
	dir := t.TempDir()
	must(t, errors.Join(os.Chmod(dir, 0o777), os.WriteFile(filepath.Join(dir, "note"), []byte(note), 0o644), os.Chmod(filepath.Join(dir, "note"), 0o644)))
	return dir
}

func requireMounts(t *testing.T, running hostdriver.Instance, want ...hostdriver.Mount) {
	t.Helper()
	if got, err := running.Mounts(t.Context()); err != nil || !slices.Equal(got, want) {
		t.Fatalf("the mounts are %v, not %v: %v", got, want, err)
	}
}

func TestMounts(t *testing.T) {
	m := newMachine(t)
	steps := make(chan func(), 1)
	d := m.serve(m.Host, func(step string) {
		if step == "show descriptors" && len(steps) > 0 {
			(<-steps)()
		}
	})
	ctx, owner, neighbour := t.Context(), newObject(), newObject()
	running, outside := d.instance(owner), t.TempDir()
	shared := hostdriver.Mount{Source: openFolder(t, "shared"), Path: "/shared"}
	inner := hostdriver.Mount{Source: openFolder(t, "inner"), Path: "/shared/parent/inner", ReadOnly: true}
	must(t, errors.Join(running.Mount(ctx, shared), d.instance(neighbour).Mount(ctx, shared), os.Mkdir(filepath.Join(outside, "inner"), 0o755)))
	before := m.Inventory()
	swap := fmt.Sprintf("cd /shared && mv parent moved && ln -s %s parent", outside)
	reset := func(t *testing.T) {
		if after := m.Inventory(); !slices.Equal(after, before) {
			t.Errorf("the host had %q, and has %q", before, after)
		}
		d.run(neighbour, "cd /shared && rm -rf parent moved && mkdir -p parent/inner")
	}
	reset(t)

	t.Run("a neighbour that changes the way at the last moment leads no mount outside", func(t *testing.T) {
		for _, script := range []string{swap, fmt.Sprintf("cd /shared/parent && rmdir inner && ln -s %s inner", outside)} {
			steps <- func() { d.run(neighbour, script) }
			if err := running.Mount(ctx, inner); !errors.Is(err, hostdriver.ErrMountPoint) || len(steps) > 0 {
				t.Errorf("after `%s`, mounting gave %v", script, err)
			}
			reset(t)
		}
	})

	t.Run("one that changes it afterwards leads no unmount outside", func(t *testing.T) {
		must(t, running.Mount(ctx, inner))
		must(t, syscall.Mount("tmpfs", filepath.Join(outside, "inner"), "tmpfs", 0, "size=4k"))
		d.run(neighbour, swap)
		d.prints(t, owner, "cat /shared/moved/inner/note; touch /shared/moved/inner/new 2>/dev/null || echo , read-only", "inner, read-only")
		requireMounts(t, running, shared, inner)
		must(t, running.Unmount(ctx, inner))
		d.prints(t, owner, "ls /shared/moved/inner", "")
		must(t, syscall.Unmount(filepath.Join(outside, "inner"), 0))
		reset(t)
	})

	t.Run("a mount goes with the one that it is in", func(t *testing.T) {
		must(t, errors.Join(running.Mount(ctx, inner), running.Unmount(ctx, shared)))
		requireMounts(t, running)
		must(t, running.Mount(ctx, shared))
		reset(t)
	})

	t.Run("the system's folders and other mounts are never covered", func(t *testing.T) {
		for _, path := range []string{"/", "/dev", "/dev/fd/3", "/.coppice", "/run", "/shared", "/.zfs/snapshot/a", "/a/../..", "a", "/" + strings.Repeat("long/", 220) + "er"} {
			if err := running.Mount(ctx, hostdriver.Mount{Source: inner.Source, Path: path}); !errors.Is(err, hostdriver.ErrMountPoint) {
				t.Errorf("%s gave %v", path, err)
			}
		}
		reset(t)
	})

	t.Run("rclone's files are shown, and unmounted after its death", func(t *testing.T) {
		bucket := hostdriver.Mount{Source: t.TempDir(), Path: "/bucket", FUSE: true}
		rclone := exec.Command("rclone", "mount", "--config", "", "--allow-other", inner.Source, bucket.Source)
		must(t, rclone.Start())
		defer func() { _, _ = rclone.Process.Kill(), syscall.Unmount(bucket.Source, syscall.MNT_DETACH) }()
		harness.Eventually(t, func() error { _, err := os.Stat(filepath.Join(bucket.Source, "note")); return err })
		must(t, running.Mount(ctx, bucket))
		d.prints(t, owner, "cat /bucket/note", "inner")
		_, _ = rclone.Process.Kill(), rclone.Wait()
		requireMounts(t, running, shared, bucket)
		must(t, running.Unmount(ctx, bucket))
		reset(t)
	})

	must(t, running.Mount(ctx, inner))
	d.run(neighbour, swap)
	d.stop()
	m.purge()
	if note, err := os.ReadFile(filepath.Join(shared.Source, "note")); string(note) != "shared" {
		t.Errorf("after a purge the volume has %q: %v", note, err)
	}
}
