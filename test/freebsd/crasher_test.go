//go:build linux && full

package freebsd

import (
	"context"
	"fmt"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"

	v1 "coppice.dev/coppice/apis/v1"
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

// crasher runs daemons that it can crash, beside a sandbox that none of that may disturb.
type crasher struct {
	*machine
	host      *outrun
	fuse      fuse
	d         *daemon
	bystander *v1.Sandbox
	pid       string
}

const leaveTraces, readTraces = "echo kept >~/note; sleep 9999 >/dev/null 2>&1 & echo $!", "cat ~/note; pgrep -x sleep"

func newCrasher(t *testing.T) *crasher {
	c := &crasher{machine: newMachine(t), bystander: newObject()}
	c.host = &outrun{machine: c.machine}
	c.d = c.serve(c.host, c.fuse.step)
	c.d.reconcile(c.bystander)
	c.pid = c.d.run(c.bystander, leaveTraces)
	return c
}

func (c *crasher) finish() {
	c.d.reconcile(c.bystander)
	c.d.prints(c.t, c.bystander, readTraces, "kept\n"+c.pid)
	c.d.stop()
	c.purge()
}

// operation is crashed after each of its steps in turn. A new daemon then runs recover, which must put the host back as it was before prepare.
type operation struct {
	name             string
	leastSteps       int
	prepare, recover func()
	work             func(context.Context) error
}

func (c *crasher) crashAtEachStep(o operation) {
	before := c.everything()
	for steps, finished := 1, false; !finished; steps++ {
		if o.prepare != nil {
			o.prepare()
		}
		c.fuse.arm(steps)
		ctx, giveUp := context.WithCancel(c.t.Context())
		done := make(chan error, 1)
		var working sync.WaitGroup
		working.Go(func() { done <- o.work(ctx) })
		step := "its end"
		select {
		case step = <-c.fuse.blown:
		case err := <-done:
			must(c.t, err)
			if finished = true; steps <= o.leastSteps {
				c.t.Errorf("%s has only %d steps", o.name, steps-1)
			}
		}
		c.fuse.arm(0)
		giveUp()
		working.Wait()
		c.d.stop()

		c.t.Logf("%s stopped at %s", o.name, step)
		c.d = c.serve(c.host, c.fuse.step)
		if state := c.d.reconcile(c.bystander); state.Restarts != 0 || len(state.Notices) > 0 {
			c.t.Fatalf("the other sandbox is %+v", state)
		}
		o.recover()
		harness.Eventually(c.t, func() error {
			if after := c.everything(); !slices.Equal(after, before) {
				return fmt.Errorf("there was\n%s\nand there is\n%s", strings.Join(before, "\n"), strings.Join(after, "\n"))
			}
			return nil
		})
	}
}

func (c *crasher) start(ctx context.Context, object *v1.Sandbox) error {
	return harness.Poll(ctx, func() error { _, err := c.d.ReconcileSandbox(ctx, object, onlyBase); return err })
}
