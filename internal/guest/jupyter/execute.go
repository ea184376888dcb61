package jupyter

import (
	"context"
	"encoding/json"
	"strconv"
	"sync"
	"syscall"
	"time"
)

const (
	// interruptEvery repeats an interrupt, which a kernel may miss and a cell may catch.
	interruptEvery = 2 * time.Second
	// patientInterrupts are sent before a cell may be ended with its kernel.
	patientInterrupts = 5
	// settleWait is the time for the two ends of a cell, its reply and its idle status, to follow each other.
	settleWait = 500 * time.Millisecond
)

// A Cell is code to run.
type Cell struct {
	Code string
	// Silent keeps it out of the kernel's history and count.
	Silent bool
	// Output is given what the kernel publishes, apart from its status. The kernel waits for it.
	Output func(Message)
	// InTheWay says whether a cell that resists interrupts should now be killed with its kernel.
	InTheWay func() bool
}

// Failure is an error that a cell raised.
type Failure struct {
	Name      string   `json:"ename"`
	Value     string   `json:"evalue"`
	Traceback []string `json:"traceback"`
}

// A Reply is how a cell ended.
type Reply struct {
	// Status is ok, error, or else a kernel's word for a cell that it did not finish.
	Status string `json:"status"`
	Failure
	// Incomplete is set if the kernel discarded the end of the output.
	Incomplete bool `json:"-"`
}

// Execute runs a cell to its end, which the end of ctx brings about by interrupts. Its only error is *Died.
func (k *Kernel) Execute(ctx context.Context, cell Cell) (Reply, error) {
	run := &execution{id: k.inbox.open(), output: cell.Output, begun: make(chan struct{})}
	run.begin = sync.OnceFunc(func() { close(run.begun) })
	defer k.inbox.shut()

	ended, stopped := make(chan struct{}), make(chan struct{})
	spare := context.AfterFunc(ctx, func() {
		defer close(stopped)
		k.interruptUntil(run.begun, ended, cell.InTheWay)
	})
	defer func() {
		// No interrupt may be left for the next cell.
		if close(ended); !spare() {
			<-stopped
		}
	}()

	if k.shell.send(k.key.pack(run.id, "execute_request", map[string]any{
		"code": cell.Code, "silent": cell.Silent, "store_history": !cell.Silent,
		"user_expressions": struct{}{}, "allow_stdin": false, "stop_on_error": false,
	})...) != nil {
		return Reply{}, k.Died()
	}
	var unsettled <-chan time.Time
	for probes := 0; !run.replied || !run.idle; {
		if unsettled == nil && (run.replied || run.idle) {
			unsettled = time.After(settleWait)
		}
		select {
		case <-k.inbox.filled:
			run.note(k.inbox.take())
		case <-unsettled:
			// The missing end may never come. If it does, it comes before the same end of a later request.
			probes, unsettled = probes+1, nil
			k.askInfo(run.id + strconv.Itoa(probes))
		case <-k.silent:
			run.note(k.inbox.take())
			return run.reply, k.Died()
		}
	}
	return run.reply, nil
}

// An execution is what has been heard of a cell.
type execution struct {
	id     string
	output func(Message)
	// begun is closed once the kernel has turned to the cell, and so would heed an interrupt.
	begun         chan struct{}
	begin         func()
	reply         Reply
	replied, idle bool
}

func (e *execution) note(messages []Message) {
	for _, m := range messages {
		isOwn := m.parent == e.id
		switch {
		case m.isIdle():
			e.reply.Incomplete = e.reply.Incomplete || !isOwn && !e.idle
			e.idle = true
		case m.Type == "kernel_info_reply":
			e.replied = true
		case !isOwn, m.Type == "status":
		case m.Type == "execute_reply":
			// A field of an odd type is left empty.
			_ = json.Unmarshal(m.Content, &e.reply)
			e.replied = true
		case m.Type == "execute_input":
			e.begin()
		default:
			e.begin()
			e.output(m)
		}
	}
}

func (k *Kernel) interruptUntil(begun, ended <-chan struct{}, inTheWay func() bool) {
	for sent := 0; ; sent++ {
		select {
		case <-ended:
			return
		case <-begun:
		case <-time.After(interruptEvery):
		}
		switch begun = nil; {
		case sent >= patientInterrupts && inTheWay():
			k.Close()
		case k.control != nil:
			_ = k.control.send(k.key.pack("interrupt-"+strconv.FormatInt(time.Now().UnixNano(), 36), "interrupt_request", struct{}{})...)
		default:
			k.process.Signal(syscall.SIGINT)
		}
	}
}
