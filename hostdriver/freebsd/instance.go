package freebsd

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"coppice.dev/coppice/hostdriver"
)

// instance is a handle on a running agent.
type instance struct {
	runtime *runtime
	id      hostdriver.ID
	jid     int
	// lifeline is an idle connection to the agent, which ends when the agent does.
	// Unlike a process id, it cannot come to mean another process.
	lifeline net.Conn
	done     chan struct{}
	// memoryLimit is 0 for an adopted instance until its limits are set.
	memoryLimit atomic.Int64
	// mayHaveVolumes spares most instances the reading of the host's whole mount table.
	mayHaveVolumes atomic.Bool

	// signalling keeps the watch from stopping what Thaw has continued.
	signalling sync.Mutex
	frozen     atomic.Bool
}

func (r *runtime) newInstance(id hostdriver.ID, jid int) *instance {
	return &instance{runtime: r, id: id, jid: jid, done: make(chan struct{})}
}

// track watches the agent. It fails with ErrNotFound if nothing holds the agent's socket.
func (i *instance) track(ctx context.Context) (err error) {
	i.lifeline, err = i.Dial(ctx)
	if errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("the agent of %s: %w", i.id, hostdriver.ErrNotFound)
	}
	if err != nil {
		return err
	}
	i.runtime.mu.Lock()
	i.runtime.handles[i.id] = i
	i.runtime.mu.Unlock()
	go i.awaitEnd()
	return nil
}

func (i *instance) awaitEnd() {
	// An agent sends nothing unasked, so a byte counts as its end too.
	if _, err := i.lifeline.Read(make([]byte, 1)); errors.Is(err, net.ErrClosed) {
		// The driver was closed, and the agent lives on.
		return
	}
	_ = i.lifeline.Close()
	i.runtime.mu.Lock()
	delete(i.runtime.handles, i.id)
	i.runtime.mu.Unlock()
	close(i.done)
}

func (i *instance) Dial(ctx context.Context) (net.Conn, error) {
	return new(net.Dialer).DialContext(ctx, "unix", i.runtime.socketPath(i.id))
}

func (i *instance) Done() <-chan struct{}   { return i.done }
func (i *instance) Stack() hostdriver.Stack { return hostdriver.Stack(i.jid) }

// SetLimits refuses a memory limit below what is in use, for which the kernel would kill.
func (i *instance) SetLimits(ctx context.Context, limits hostdriver.Limits) error {
	usage, err := i.Usage(ctx)
	if err != nil {
		return err
	}
	if usage.Memory > limits.Memory && !i.hasMemoryLimit(limits.Memory) {
		return hostdriver.ErrMemoryInUse
	}
	i.memoryLimit.Store(limits.Memory)
	return i.runtime.setLimits(i.id, limits)
}

func (i *instance) hasMemoryLimit(bytes int64) bool {
	rules, _ := query(i.runtime.host.RctlGetRules, "jail:"+i.runtime.name(i.id))
	return slices.Contains(rules, pageOutRule(i.runtime.name(i.id), bytes))
}

// Usage has whole seconds of processor time. ZFS's cache is the host's, so none is the jail's.
func (i *instance) Usage(context.Context) (hostdriver.Usage, error) {
	used, err := i.runtime.accounts(i.id)
	return hostdriver.Usage{CPU: time.Duration(used["cputime"]) * time.Second, Memory: used["memoryuse"]}, err
}
