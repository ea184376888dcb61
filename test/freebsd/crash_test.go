//go:build linux

package freebsd

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	v1 "coppice.dev/coppice/apis/v1"
	"coppice.dev/coppice/hostdriver/freebsd/kernel"
	"coppice.dev/coppice/test/harness"
	"coppice.dev/coppice/test/zfsfuse"
)

// fuse ends the goroutine that reaches a step, once armed, which leaves the host as a crash there would.
type fuse struct {
	mu    sync.Mutex
	left  int
	blown chan string
}

func (f *fuse) arm(steps int) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.left, f.blown = steps, make(chan string, 1)
}

func (f *fuse) step(name string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.left--; f.left == 0 {
		f.blown <- name
		runtime.Goexit()
	}
}

// everything lists what the model, ZFS and the file system hold.
func (m *machine) everything() []string {
	datasets, err := zfsfuse.Run("zfs", "list", "-H", "-o", "name", "-r", pool.Name)
	must(m.t, err)
	files, _ := filepath.Glob("/var/run/coppice-" + string(m.config.Installation) + "/*/*")
	leases, _ := filepath.Glob("/var/run/coppice-leases/*")
	return slices.Sorted(slices.Values(slices.Concat(m.Inventory(), strings.Fields(datasets), files, leases)))
}

func TestACrashAfterAnyStepOfCreateOrDeleteLeavesOnlyTheOtherSandbox(t *testing.T) {
	m := newMachine(t)
	var crash fuse
	d := m.serve(m.Host, crash.step)
	bystander := newObject()
	d.reconcile(bystander)
	pid, err := d.shell(bystander, "echo kept >~/note; sleep 9999 >/dev/null 2>&1 & echo $!")
	must(t, err)
	before := m.everything()

	for _, phase := range []struct {
		name    string
		prepare func(*v1.Sandbox)
		work    func(context.Context, *daemon, *v1.Sandbox) error
	}{
		{"create", func(*v1.Sandbox) {}, func(ctx context.Context, d *daemon, object *v1.Sandbox) error {
			_, err := d.ReconcileSandbox(ctx, object, onlyBase)
			return err
		}},
		{"delete", func(object *v1.Sandbox) { d.reconcile(object) }, func(ctx context.Context, d *daemon, object *v1.Sandbox) error {
			// The first pass kills, and the rest happens in the background.
			return harness.Poll(ctx, func() error { return d.ReleaseSandbox(ctx, object.UID) })
		}},
	} {
		for steps, finished := 1, false; !finished; steps++ {
			object := newObject()
			phase.prepare(object)
			crash.arm(steps)
			ctx, giveUp := context.WithCancel(t.Context())
			done := make(chan error, 1)
			var working sync.WaitGroup
			working.Go(func() { done <- phase.work(ctx, d, object) })
			step := "its end"
			select {
			case step = <-crash.blown:
			case err := <-done:
				must(t, err)
				finished = true
				if steps < 10 {
					t.Errorf("%s has only %d steps", phase.name, steps)
				}
			}
			crash.arm(0)
			giveUp()
			working.Wait()
			d.stop()

			t.Logf("%s stopped at %s", phase.name, step)
			d = m.serve(m.Host, crash.step)
			if state := d.reconcile(bystander); state.Restarts != 0 || len(state.Notices) > 0 {
				t.Fatalf("the other sandbox is %+v", state)
			}
			d.release(object)
			harness.Eventually(t, func() error {
				if after := m.everything(); !slices.Equal(after, before) {
					return fmt.Errorf("there was\n%s\nand there is\n%s", strings.Join(before, "\n"), strings.Join(after, "\n"))
				}
				return nil
			})
		}
	}
	d.prints(t, bystander, "cat ~/note; pgrep -x sleep", "kept\n"+pid)
	d.stop()
	m.purge()
}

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

// toolCounter counts the tools that run for callers whose context names it.
type toolCounter struct {
	kernel.Kernel
	count atomic.Int32
}

type countedKey struct{}

func (c *toolCounter) Run(ctx context.Context, stdin string, command ...string) (kernel.Output, error) {
	if ctx.Value(countedKey{}) != nil {
		c.count.Add(1)
	}
	return c.Kernel.Run(ctx, stdin, command...)
}

func TestAWarmHandOutRunsNoToolUnlessItHasRulesOfItsOwn(t *testing.T) {
	m := newMachine(t)
	tools := &toolCounter{Kernel: m.Host}
	d := m.serve(tools, nil)
	warm := base.DeepCopy()
	warm.Spec.Warm = 2
	harness.Eventually(t, func() error {
		if state, err := d.ReconcileTemplate(warm, onlyBase); err != nil || state.Warm < 2 {
			return fmt.Errorf("%d are warm: %w", state.Warm, err)
		}
		return nil
	})
	plain, sealed := newObject(), newObject()
	plain.Spec.Env, plain.Spec.Resources.Processes = map[string]string{"OWN": "value"}, new(int32(100))
	sealed.Spec.Network.AllowInternetAccess = new(false)
	for _, object := range []*v1.Sandbox{plain, sealed} {
		_, err := d.ReconcileSandbox(context.WithValue(t.Context(), countedKey{}, true), object, onlyBase)
		if ran := tools.count.Load(); err != nil || (ran > 0) != (object == sealed) {
			t.Errorf("%+v took %d tools: %v", object.Spec, ran, err)
		}
	}
	d.prints(t, plain, "echo $OWN", "value")
	d.stop()
	m.purge()
}
