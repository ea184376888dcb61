package guest

import (
	"context"
	"crypto/rand"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"

	"coppice.dev/coppice/internal/envd/filesystem"
)

// queuedEventOverhead is roughly what a waiting event takes beside its encoded size.
const queuedEventOverhead = 96

// The watchTable counts watches of both forms, and holds the polling ones.
type watchTable struct {
	open, dirs atomic.Int32

	mu      sync.Mutex
	pollers map[string]*poller
}

func (s *filesystemService) openWatch(header http.Header, options watchOptions) (*watch, error) {
	diskGate.enter()
	_, path, err := s.locate(header, options.GetPath())
	diskGate.leave()
	if err != nil {
		return nil, err
	}
	return openWatch(&s.watches, path, options)
}

func (s *filesystemService) WatchDir(ctx context.Context, request *connect.Request[filesystem.WatchDirRequest], stream *connect.ServerStream[filesystem.WatchDirResponse]) error {
	keepalive, err := keepaliveOf(request.Header())
	if err != nil {
		return err
	}
	w, err := s.openWatch(request.Header(), request.Msg)
	if err != nil {
		return err
	}
	defer w.close()
	w.emit = func(event *filesystem.FilesystemEvent) error {
		return stream.Send(&filesystem.WatchDirResponse{Event: &filesystem.WatchDirResponse_Filesystem{Filesystem: event}})
	}
	silence := time.NewTimer(keepalive)
	defer silence.Stop()
	err = stream.Send(&filesystem.WatchDirResponse{Event: &filesystem.WatchDirResponse_Start{Start: &filesystem.WatchDirResponse_StartEvent{}}})
	for err == nil {
		if err := exchangeOf(ctx).sendNow(); err != nil {
			return err
		}
		silence.Reset(keepalive)
		select {
		case notice := <-w.kernel.notices:
			err = w.handle(notice)
		case <-silence.C:
			err = stream.Send(&filesystem.WatchDirResponse{Event: &filesystem.WatchDirResponse_Keepalive{Keepalive: &filesystem.WatchDirResponse_KeepAlive{}}})
		case <-ctx.Done():
			err = ctx.Err()
		}
	}
	return err
}

// A poller queues a watch's events until a client asks for them.
type poller struct {
	stop, stopped chan struct{}

	mu     sync.Mutex
	events []*filesystem.FilesystemEvent
	bytes  int
	// dropped counts events lost after those in the queue, and missed those lost before them.
	dropped, missed int
	// broken is why no more events will come.
	broken error
}

func (p *poller) run(w *watch) {
	defer close(p.stopped)
	defer w.close()
	w.emit = p.push
	var err error
	for err == nil {
		select {
		case notice := <-w.kernel.notices:
			err = w.handle(notice)
		case <-p.stop:
			return
		}
	}
	w.leaveKernel()
	p.mu.Lock()
	p.broken = err
	p.mu.Unlock()
	<-p.stop // Its queue still counts against the limit of watches.
}

func (p *poller) push(event *filesystem.FilesystemEvent) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	size, last := proto.Size(event)+queuedEventOverhead, len(p.events)-1
	switch {
	case p.dropped > 0 || p.bytes+size > maxQueueBytes:
		p.dropped++
	case last >= 0 && event.Type == filesystem.EventType_EVENT_TYPE_WRITE && p.events[last].Type == event.Type && p.events[last].Name == event.Name:
		p.events[last] = event // A run of writes to one file says no more than its last.
	default:
		p.events = append(p.events, event)
		p.bytes += size
	}
	return nil
}

// take returns events, or an error at the place in their order where some were lost.
func (p *poller) take() ([]*filesystem.FilesystemEvent, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if missed := p.missed; missed > 0 {
		p.missed = 0
		return nil, failure(connect.CodeDataLoss, "the watcher overflowed and dropped %d events; list the directory, and poll more often", missed)
	}
	events := p.events
	p.events, p.bytes, p.missed, p.dropped = nil, 0, p.dropped, 0
	if len(events) == 0 {
		return nil, p.broken
	}
	return events, nil
}

func (s *filesystemService) CreateWatcher(_ context.Context, request *connect.Request[filesystem.CreateWatcherRequest]) (*connect.Response[filesystem.CreateWatcherResponse], error) {
	w, err := s.openWatch(request.Header(), request.Msg)
	if err != nil {
		return nil, err
	}
	id, p := rand.Text(), &poller{stop: make(chan struct{}), stopped: make(chan struct{})}
	go p.run(w)
	s.watches.mu.Lock()
	defer s.watches.mu.Unlock()
	if s.watches.pollers == nil {
		s.watches.pollers = map[string]*poller{}
	}
	s.watches.pollers[id] = p
	return connect.NewResponse(&filesystem.CreateWatcherResponse{WatcherId: id}), nil
}

func (s *filesystemService) GetWatcherEvents(_ context.Context, request *connect.Request[filesystem.GetWatcherEventsRequest]) (*connect.Response[filesystem.GetWatcherEventsResponse], error) {
	s.watches.mu.Lock()
	p := s.watches.pollers[request.Msg.GetWatcherId()]
	s.watches.mu.Unlock()
	if p == nil {
		return nil, noSuchWatcher(request.Msg.GetWatcherId())
	}
	events, err := p.take()
	if err != nil {
		return nil, err
	}
	return connect.NewResponse(&filesystem.GetWatcherEventsResponse{Events: events}), nil
}

func (s *filesystemService) RemoveWatcher(_ context.Context, request *connect.Request[filesystem.RemoveWatcherRequest]) (*connect.Response[filesystem.RemoveWatcherResponse], error) {
	s.watches.mu.Lock()
	p := s.watches.pollers[request.Msg.GetWatcherId()]
	delete(s.watches.pollers, request.Msg.GetWatcherId())
	s.watches.mu.Unlock()
	if p == nil {
		return nil, noSuchWatcher(request.Msg.GetWatcherId())
	}
	close(p.stop)
	<-p.stopped
	return connect.NewResponse(&filesystem.RemoveWatcherResponse{}), nil
}

func noSuchWatcher(id string) error {
	return failure(connect.CodeNotFound, "watcher %.100q not found", id)
}
