//go:build linux

package freebsd

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"coppice.dev/coppice/hostdriver"
	"coppice.dev/coppice/hostdriver/freebsd/kernel"
	"coppice.dev/coppice/test/harness"
)

// processes returns those of a jail that are stopped, and those that are not.
func (m *machine) processes(running hostdriver.Instance) (stopped, moving []int) {
	m.t.Helper()
	jails, err := kernel.ProcessesByJail(m.Host)
	must(m.t, err)
	inside := jails[int(running.Stack())]
	for _, pid := range slices.Sorted(maps.Keys(inside)) {
		if inside[pid].Stopped {
			stopped = append(stopped, pid)
		} else {
			moving = append(moving, pid)
		}
	}
	return stopped, moving
}

func (m *machine) frozen(running hostdriver.Instance) error {
	if stopped, moving := m.processes(running); len(moving) > 0 || len(stopped) == 0 {
		return fmt.Errorf("%v are stopped, and %v are not", stopped, moving)
	}
	return nil
}

func (m *machine) braked() bool { return strings.Contains(fmt.Sprint(m.Inventory()), "/process") }

// outrun is a host whose jails undo every SIGSTOP at once unless they are braked, as they can with more cores than a test has.
type outrun struct {
	*machine
	on atomic.Bool
	// signalled is called after each signal, if it is set.
	signalled atomic.Pointer[context.CancelFunc]
}

func (o *outrun) Kill(pid int, signal kernel.Signal) error {
	if call := o.signalled.Load(); call != nil {
		defer (*call)()
	}
	if o.on.Load() && !o.braked() {
		signal = kernel.SIGCONT
	}
	return o.Host.Kill(pid, signal)
}

func TestFreezing(t *testing.T) {
	m := newMachine(t)
	host := &outrun{machine: m}
	d := m.serve(host, nil)
	ctx, object := t.Context(), newObject()
	running := d.instance(object)
	round := func(t *testing.T) {
		t.Helper()
		must(t, running.Freeze(ctx))
		must(t, m.frozen(running))
		if m.braked() {
			t.Error("the brake was left on")
		}
		must(t, running.Thaw(ctx))
	}

	t.Run("a parent never sees its child stop", func(t *testing.T) {
		d.run(object, `python3 -c '
import os, signal
child = os.fork()
if child == 0:
    open("/tmp/child", "w").write(str(os.getpid()))
    signal.pause()
print(os.WIFSTOPPED(os.waitpid(child, os.WUNTRACED)[1]))' >/tmp/seen 2>&1 & until [ -s /tmp/child ]; do sleep 0.01; done`)
		for range 5 {
			round(t)
		}
		d.prints(t, object, "kill $(cat /tmp/child); until [ -s /tmp/seen ]; do sleep 0.01; done; cat /tmp/seen", "False")
	})

	t.Run("processes that fork and continue each other are stopped", func(t *testing.T) {
		d.run(object, `exec >/dev/null 2>&1; for i in 1 2 3 4; do
			while [ ! -e /tmp/enough ] && ((SECONDS < 120)); do kill -CONT -1; done &
			while [ ! -e /tmp/enough ] && ((SECONDS < 120)); do (: & : &); done &
		done`)
		round(t)
		if _, moving := m.processes(running); len(moving) < 9 {
			t.Errorf("only %v go on", moving)
		}
		d.run(object, "touch /tmp/enough")
	})

	t.Run("so are those that are always quicker", func(t *testing.T) {
		host.on.Store(true)
		defer host.on.Store(false)
		round(t)
	})

	t.Run("a freeze that is given up leaves the jail as it was", func(t *testing.T) {
		brief, giveUp := context.WithCancel(ctx)
		defer giveUp()
		host.signalled.Store(&giveUp)
		defer host.signalled.Store(nil)
		if err := running.Freeze(brief); !errors.Is(err, context.Canceled) {
			t.Fatalf("it gave %v", err)
		}
		if stopped, _ := m.processes(running); len(stopped) > 0 {
			t.Errorf("%v are left stopped", stopped)
		}
		must(t, running.Freeze(ctx))
		_ = running.Freeze(brief)
		must(t, errors.Join(m.frozen(running), running.Thaw(ctx)))
	})

	t.Run("one that is woken later is stopped again", func(t *testing.T) {
		d.run(object, "sleep 999 >/dev/null 2>&1 &")
		must(t, running.Freeze(ctx))
		stopped, _ := m.processes(running)
		for _, pid := range stopped {
			must(t, m.Kill(pid, kernel.SIGCONT))
		}
		harness.Eventually(t, func() error { return m.frozen(running) })
		must(t, running.Thaw(ctx))
	})

	t.Run("an agent with a full queue of connections is not taken for dead", func(t *testing.T) {
		id := hostdriver.ID(d.reconcile(object).Instance)
		must(t, running.Freeze(ctx))
		var err error
		for tries := 0; err == nil && tries < 1<<17; tries++ {
			var conn net.Conn
			if conn, err = running.Dial(ctx); err == nil {
				must(t, conn.Close())
			}
		}
		if err == nil {
			t.Fatal("the queue never filled")
		}
		later, err := openDriver(m.config, m.Host)
		must(t, err)
		adopted, err := later.Runtime().Adopt(ctx, id)
		must(t, err)
		must(t, errors.Join(m.frozen(adopted), later.Close(), running.Thaw(ctx)))
		d.prints(t, object, "pgrep -cx sleep", "1")
	})

	must(t, running.Freeze(ctx))
	d.release(object)
	d.stop()
	m.purge()
}
