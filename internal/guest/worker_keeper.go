package guest

import (
	"fmt"
	"sync"
	"syscall"
	"time"

	"connectrpc.com/connect"
	"golang.org/x/sys/unix"
)

// WorkerArgument is the only argument of a Confinement's program, which must then call Work.
const WorkerArgument = "file-worker"

const (
	// workerStays spares a run of small files the start of a process each, and an idle sandbox the memory.
	workerStays = 5 * time.Second
	// workerPatience bounds the wait for a worker that takes no more transfers, as when root has stopped it.
	workerPatience = 10 * time.Second
)

// A Confinement is a host's way to keep the file worker to the descriptors that it is given.
type Confinement interface {
	// Program is the path of this program inside the sandbox.
	Program() string
	// The agent limits each descriptor before the worker gets it. It only closes its own copy afterwards.
	LimitToReading(fd int) error
	LimitToWriting(fd int) error
	LimitToMessages(fd int) error
	// Enter confines the calling process, which is the worker.
	Enter() error
}

// A workerKeeper runs one worker for all transfers, while there are any.
type workerKeeper struct {
	commands    *commandTable
	confinement Confinement

	mu sync.Mutex
	// control is nil if there is no worker. Closing it tells the worker to exit.
	control   *link
	transfers int
	idle      *time.Timer
}

// connect returns a link for one transfer, which must be given to disconnect.
func (k *workerKeeper) connect() (*link, error) {
	ours, theirs, err := newLink(k.confinement)
	if err != nil {
		return nil, failure(connect.CodeResourceExhausted, "cannot reach the file worker: %w", err)
	}
	defer func() { _ = unix.Close(theirs) }()
	k.mu.Lock()
	defer k.mu.Unlock()
	// A worker that was killed shows here, and is replaced.
	if k.control == nil || k.offer(theirs) != nil {
		if err = k.start(); err == nil {
			err = k.offer(theirs)
		}
	}
	if err != nil {
		ours.close()
		return nil, failure(connect.CodeResourceExhausted, "cannot start the file worker: the sandbox may be at its limit of processes or memory (%w)", err)
	}
	k.transfers++
	return ours, nil
}

func (k *workerKeeper) offer(end int) error {
	_ = k.control.socket.SetWriteDeadline(time.Now().Add(workerPatience))
	err := k.control.send(linkFrame, nil, end)
	_ = k.control.socket.SetWriteDeadline(time.Time{})
	if err != nil {
		k.dismiss()
	}
	return err
}

func (k *workerKeeper) start() error {
	control, theirs, err := newLink(k.confinement)
	if err != nil {
		return err
	}
	defer func() { _ = unix.Close(theirs) }()
	null := uintptr(k.commands.null)
	attributes := &syscall.ProcAttr{
		Dir: "/", Env: []string{"GOMAXPROCS=1"}, Files: []uintptr{uintptr(theirs), null, null},
		Sys: &syscall.SysProcAttr{Setsid: true},
	}
	defer startGate.enter().leave()
	// As a job, so that its pid is never taken for an earlier command's.
	job, err := k.commands.jobs.Start(func() (int, error) {
		return k.commands.reaper.fork(k.confinement.Program(), []string{"coppice-guest", WorkerArgument}, attributes, k.noteExit)
	})
	if err != nil {
		control.close()
		return err
	}
	job.Release()
	k.control = control
	return nil
}

func (k *workerKeeper) noteExit(status syscall.WaitStatus) {
	if end := endOf(status); end.ExitCode != 0 {
		k.commands.log.addEvent("error", fmt.Sprint("the file worker ended: ", end.Status), 0, nil)
	}
}

func (k *workerKeeper) disconnect(l *link) {
	l.close()
	k.mu.Lock()
	defer k.mu.Unlock()
	k.transfers--
	if k.idle == nil {
		k.idle = time.AfterFunc(workerStays, k.dismissIfIdle)
	} else {
		k.idle.Reset(workerStays)
	}
}

func (k *workerKeeper) dismissIfIdle() {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.transfers == 0 && k.control != nil {
		k.dismiss()
	}
}

func (k *workerKeeper) dismiss() {
	k.control.close()
	k.control = nil
}
