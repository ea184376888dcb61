// Package jupyter finds Jupyter kernels by their kernelspecs, starts them and runs cells in them.
// A kernel runs the tenant's code, so all that it sends is bounded. It is not offered to other programs.
package jupyter

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"time"
)

const (
	// exitWait is the time for a kernel's exit and the closing of its sockets to follow each other.
	exitWait = 2 * time.Second
	// subscribeWait is the time for a status to follow a reply, before the subscription is taken to have come too late.
	subscribeWait = 50 * time.Millisecond
)

// A Process is a running kernel, with all that it starts.
type Process interface {
	// Signal reaches its process group, unless it has exited. It does not block.
	Signal(syscall.Signal)
	// Kill ends it and all its descendants, and returns when it has exited. It may be called again.
	Kill()
	Exited() <-chan struct{}
	// End says how it exited, and what it printed last. It is for after Kill.
	End() (status, output string)
}

// Options say how to start a kernel.
type Options struct {
	Spec Spec
	// Dir is where the kernel's private folder is made, for UID and GID.
	Dir      string
	UID, GID int
	Run      func(argv []string) (Process, error)
}

// Died is the error of a kernel whose process has ended.
type Died struct {
	Status, Output string
}

func (d *Died) Error() string { return "the kernel ended with " + d.Status }

// A Kernel runs one cell at a time. Close and Alive may be called meanwhile.
type Kernel struct {
	process Process
	key     signer
	// control is nil unless the kernel is interrupted by a message.
	shell, iopub, control *socket
	inbox                 inbox
	// silent is closed after the last output of a kernel that has gone.
	silent chan struct{}
}

// Start returns a kernel that is ready for a cell. ctx bounds only the start.
func Start(ctx context.Context, options Options) (*Kernel, error) {
	transport := options.Spec.Metadata.Coppice.Transport
	k, err := startOver(ctx, cmp.Or(transport, overIPC), options)
	// Unix sockets keep other users out, but some kernels can bind only ports.
	if _, died := errors.AsType[*Died](err); died && transport == "" {
		return startOver(ctx, overTCP, options)
	}
	return k, err
}

func startOver(ctx context.Context, transport string, options Options) (*Kernel, error) {
	dir, err := os.MkdirTemp(options.Dir, "kernel-")
	if err != nil {
		return nil, fmt.Errorf("making a folder for its sockets: %w", err)
	}
	file := filepath.Join(dir, "connection.json")
	at, err := newAddress(transport, dir)
	if err == nil {
		err = at.write(file, options.UID, options.GID)
	}
	var process Process
	if err == nil {
		process, err = options.Run(options.Spec.command(file))
	}
	if err != nil {
		_ = os.RemoveAll(dir)
		return nil, err
	}

	k := &Kernel{process: process, key: at.Key, silent: make(chan struct{})}
	k.inbox.process, k.inbox.filled = process, make(chan struct{}, 1)
	ctx, cancel := context.WithCancelCause(ctx)
	connected := make(chan struct{})
	defer cancel(nil)
	defer close(connected)
	go func() {
		<-process.Exited()
		cancel(k.death())
		<-connected
		k.cleanUp(dir)
	}()
	if err = k.connect(ctx, at, options.Spec.InterruptMode == "message"); err == nil {
		err = k.awaitReady(ctx)
	}
	if err != nil {
		// A socket that broke is most likely the first sign of an exit, which says more.
		select {
		case <-ctx.Done():
			err = context.Cause(ctx)
		case <-time.After(exitWait):
		}
		k.Close()
		return nil, err
	}
	return k, nil
}

func (k *Kernel) connect(ctx context.Context, at address, withControl bool) (err error) {
	if k.shell, err = at.connect(ctx, at.Shell, "DEALER"); err != nil {
		return err
	}
	go k.receive(k.shell)
	if withControl {
		if k.control, err = at.connect(ctx, at.Control, "DEALER"); err != nil {
			return err
		}
		go k.receive(k.control)
	}
	if k.iopub, err = at.connect(ctx, at.IOPub, "SUB"); err != nil {
		return err
	}
	go func() {
		k.receive(k.iopub)
		close(k.silent)
	}()
	const subscribeToAll = 1
	return k.iopub.send([]byte{subscribeToAll})
}

func (k *Kernel) receive(from *socket) {
	for {
		frames, size, err := from.receive()
		if err != nil {
			return
		}
		if m, ok := k.key.unpack(frames, size); ok {
			k.inbox.put(m)
		}
	}
}

// awaitReady asks until the kernel has both answered and published, since output before the subscription is lost.
func (k *Kernel) awaitReady(ctx context.Context) error {
	id := k.inbox.open()
	defer k.inbox.shut()
	k.askInfo(id)
	var again <-chan time.Time
	for replied, published := false, false; !replied || !published; {
		select {
		case <-k.inbox.filled:
			for _, m := range k.inbox.take() {
				if m.Type == "kernel_info_reply" {
					replied, again = true, time.After(subscribeWait)
				} else {
					published = true
				}
			}
		case <-again:
			id += "+"
			k.askInfo(id)
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return nil
}

// askInfo leaves a failure to be noticed where the kernel's end is.
func (k *Kernel) askInfo(id string) {
	_ = k.shell.send(k.key.pack(id, "kernel_info_request", struct{}{})...)
}

// Alive is false once the kernel can run no more cells.
func (k *Kernel) Alive() bool {
	select {
	case <-k.silent:
		return false
	case <-k.process.Exited():
		return false
	default:
		return true
	}
}

// Died says what became of a kernel that is not alive.
func (k *Kernel) Died() *Died {
	select {
	case <-k.process.Exited():
	case <-time.After(exitWait):
	}
	return k.death()
}

func (k *Kernel) death() *Died {
	k.Close()
	status, output := k.process.End()
	return &Died{status, output}
}

// Close kills the kernel and all that it started.
func (k *Kernel) Close() { k.process.Kill() }

// cleanUp lets the last output be read first.
func (k *Kernel) cleanUp(dir string) {
	_ = os.RemoveAll(dir)
	select {
	case <-k.silent:
	case <-time.After(exitWait):
	}
	for _, s := range []*socket{k.shell, k.iopub, k.control} {
		if s != nil {
			_ = s.Close()
		}
	}
}
