package guest

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"sync"
	"time"
)

// Work is the file worker. It confines itself before it reads anything, and
// returns once the agent has closed its stdin and its transfers have ended.
func Work(confinement Confinement) error {
	time.Local = time.UTC // Otherwise the first local time opens a file.
	if err := confinement.Enter(); err != nil {
		return fmt.Errorf("confining the file worker: %w", err)
	}
	control := linkOn(os.Stdin, true)
	var transfers sync.WaitGroup
	defer transfers.Wait()
	for {
		if _, _, err := control.next(); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return fmt.Errorf("only the agent can start a file worker: %w", err)
		}
		// A link that did not arrive is closed, which tells the agent.
		if fd, err := control.take(); err == nil {
			transfers.Go(func() { carryOut(linkOn(os.NewFile(uintptr(fd), linkName), true)) })
		}
	}
}

// carryOut sends no outcome for a download that breaks off, so the agent breaks off too.
func carryOut(l *link) {
	defer l.close()
	defer func() {
		if cause := recover(); cause != nil && cause != any(http.ErrAbortHandler) {
			_ = l.sendOutcome(fmt.Errorf("the file worker failed: %v", cause), nil, noFile)
		}
	}()
	kind, order, err := l.next()
	switch {
	case err != nil:
		return
	case kind == downloadFrame:
		err = carryOutDownload(l, order)
	default:
		err = carryOutUpload(l, order)
	}
	_ = l.sendOutcome(err, nil, noFile)
}

func carryOutDownload(l *link, payload []byte) error {
	var order downloadOrder
	if err := json.Unmarshal(payload, &order); err != nil {
		return err
	}
	fd, err := l.take()
	if err != nil {
		return err
	}
	file := os.NewFile(uintptr(fd), string(order.Path))
	defer func() { _ = file.Close() }()
	w := &linkResponse{link: l, header: http.Header{}}
	facts := fileFacts{Path: file.Name(), Size: order.Size, Modified: time.Unix(order.Seconds, order.Nanoseconds)}
	return directMover{}.send(w, &http.Request{Method: order.Method, Header: order.Header}, file, facts)
}

// A linkResponse is an http.ResponseWriter whose reply goes to the agent.
type linkResponse struct {
	link    *link
	header  http.Header
	started bool
	err     error
}

func (r *linkResponse) Header() http.Header { return r.header }

func (r *linkResponse) WriteHeader(status int) {
	if !r.started {
		r.started, r.err = true, r.link.sendJSON(headFrame, responseHead{status, r.header}, noFile)
	}
}

func (r *linkResponse) Write(data []byte) (int, error) {
	r.WriteHeader(http.StatusOK)
	for chunk := range slices.Chunk(data, transferBufferBytes) {
		if r.err == nil {
			r.err = r.link.send(dataFrame, chunk, noFile)
		}
	}
	if r.err != nil {
		return 0, r.err
	}
	return len(data), nil
}

func carryOutUpload(l *link, payload []byte) error {
	var format uploadFormat
	if err := json.Unmarshal(payload, &format); err != nil {
		return err
	}
	u := &linkUpload{link: l}
	defer func() { _ = u.closeFile() }()
	return directMover{}.receive(u, format, u)
}

// A linkUpload is an upload's body and its uploadTarget, both of which the agent holds.
type linkUpload struct {
	link *link
	// unread is the rest of chunk.
	chunk, unread []byte
	// end is io.EOF, or why the body broke off.
	end  error
	path string
	file *os.File
}

func (u *linkUpload) ask(request frameKind, payload []byte) (frameKind, []byte, error) {
	if err := u.link.send(request, payload, noFile); err != nil {
		return 0, nil, err
	}
	kind, answer, err := u.link.next()
	switch {
	case err != nil:
		// Never io.EOF, which would pass for the body's end.
		return 0, nil, fmt.Errorf("the agent left: %v", err)
	case kind == failedFrame:
		return 0, nil, decodeFailure(answer)
	}
	return kind, answer, nil
}

func (u *linkUpload) Read(buffer []byte) (int, error) {
	if len(u.unread) == 0 && u.end == nil {
		var kind frameKind
		if kind, u.unread, u.end = u.ask(readFrame, nil); kind == lastFrame {
			u.end = io.EOF
		}
		// The link goes on with the other buffer, so that no answer overwrites these bytes.
		u.chunk, u.link.buffer = u.link.buffer, u.chunk
	}
	if len(u.unread) == 0 {
		return 0, u.end
	}
	n := copy(buffer, u.unread)
	u.unread = u.unread[n:]
	return n, nil
}

func (u *linkUpload) begin(name string) (string, error) {
	// One byte too many is enough for the agent to refuse it.
	_, path, err := u.ask(beginFrame, []byte(name[:min(len(name), maxPathBytes+1)]))
	u.path = string(path)
	return u.path, err
}

func (u *linkUpload) open() (*os.File, error) {
	if _, _, err := u.ask(openFrame, nil); err != nil {
		return nil, err
	}
	fd, err := u.link.take()
	if err != nil {
		return nil, err
	}
	u.file = os.NewFile(uintptr(fd), u.path)
	return u.file, nil
}

func (u *linkUpload) finish() error {
	if err := u.closeFile(); err != nil {
		return err
	}
	_, _, err := u.ask(finishFrame, nil)
	return err
}

func (u *linkUpload) closeFile() error {
	file := u.file
	if u.file = nil; file == nil {
		return nil
	}
	return file.Close()
}
