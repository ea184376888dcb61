package guest

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"connectrpc.com/connect"

	"coppice.dev/coppice/internal/agentapi"
)

const (
	servicePatience = 10 * time.Minute
	// Between these, the pause before another try of Ready is a tenth of the time so far.
	shortestReadyPause, longestReadyPause = 10 * time.Millisecond, 500 * time.Millisecond
)

// The service is what the template has running. Like the mainCommand, it starts at most once.
type service struct {
	mu sync.Mutex
	// settled is nil before the start. result may be read once it is closed.
	settled chan struct{}
	result  agentapi.ServiceResult
	start   atomic.Pointer[command]
}

func (a *agent) startService(w http.ResponseWriter, r *http.Request) error {
	var request agentapi.Service
	if err := json.NewDecoder(http.MaxBytesReader(w, r.Body, maxMessageBytes)).Decode(&request); err != nil {
		return invalid("reading the service: %w", err)
	}
	if err := checkEnv(request.Config.Env); err != nil {
		return err
	}
	s := &a.service
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.settled == nil {
		s.settled = make(chan struct{})
		go func() {
			s.result = a.bringUp(request)
			s.result.Output = a.settings.credentials.hider().LastOutput(s.result.Output)
			close(s.settled)
		}()
	}
	w.WriteHeader(http.StatusNoContent)
	return nil
}

// bringUp returns the first failure, or nothing once Ready has passed and the kernels are up.
func (a *agent) bringUp(request agentapi.Service) agentapi.ServiceResult {
	ctx, cancel := context.WithTimeout(context.Background(), servicePatience)
	defer cancel()
	startFailed, checked := make(chan agentapi.ServiceResult, 1), make(chan agentapi.ServiceResult, 2)
	if request.Start != "" {
		c, output, err := a.startScript(ctx, script{config: request.Config, text: request.Start, tag: new(agentapi.StartTag)})
		if err != nil {
			return agentapi.ServiceResult{Error: "the start command cannot run: " + messageOf(err)}
		}
		a.service.start.Store(c)
		go watchStart(ctx, c, output, startFailed)
	}
	go func() { checked <- a.tryUntilReady(ctx, request) }()
	go func() {
		var result agentapi.ServiceResult
		if len(request.Kernels) > 0 {
			if err := a.warmKernels(ctx, request.Config, request.Kernels); err != nil {
				result.Error = messageOf(err)
			}
		}
		checked <- result
	}()
	for range cap(checked) {
		select {
		case result := <-startFailed:
			return result
		case result := <-checked:
			if result.Error != "" {
				return result
			}
		}
	}
	return agentapi.ServiceResult{}
}

// watchStart reports a Start that fails while ctx lasts. One that exits well may have left a daemon.
func watchStart(ctx context.Context, c *command, output *follower, failed chan<- agentapi.ServiceResult) {
	running, stop := context.WithCancel(ctx)
	go func() {
		defer stop()
		select {
		case <-c.exit:
		case <-ctx.Done():
		}
	}()
	var tail outputTail
	output.showUntil(running.Done(), tail.add)
	if ctx.Err() != nil || c.failure() == nil {
		output.showUntil(ctx.Done(), func([]byte) {})
		return
	}
	c.drain()
	output.showUntil(c.done, tail.add)
	failed <- agentapi.ServiceResult{Error: "the start command ended with " + c.end.Status, Output: tail}
}

func (a *agent) tryUntilReady(ctx context.Context, request agentapi.Service) agentapi.ServiceResult {
	if request.Ready == "" {
		return agentapi.ServiceResult{}
	}
	var last agentapi.ServiceResult
	for began := time.Now(); ctx.Err() == nil; {
		var tail outputTail
		// Hundreds of tries would push the start command out of the log.
		err := a.runScript(ctx, script{config: request.Config, text: request.Ready, unlogged: true}, tail.add)
		if err == nil {
			return agentapi.ServiceResult{}
		}
		if connect.CodeOf(err) == connect.CodeInvalidArgument {
			return agentapi.ServiceResult{Error: "the ready command cannot run: " + messageOf(err)}
		}
		if ctx.Err() == nil || last.Error == "" {
			last = agentapi.ServiceResult{Error: fmt.Sprintf("the ready command did not succeed in %v: %s", servicePatience, messageOf(err)), Output: tail}
		}
		time.Sleep(min(max(time.Since(began)/10, shortestReadyPause), longestReadyPause))
	}
	return last
}

func (s *service) await(w http.ResponseWriter, r *http.Request) error {
	s.mu.Lock()
	settled := s.settled
	s.mu.Unlock()
	if settled == nil {
		return failure(connect.CodeNotFound, "no service has been started")
	}
	select {
	case <-settled:
		result := s.result
		result.Lapsed = s.lapsed()
		writeJSON(w, http.StatusOK, result)
		return nil
	case <-r.Context().Done():
		return r.Context().Err()
	}
}

func (s *service) lapsed() bool {
	c := s.start.Load()
	return c != nil && c.hasExited() && c.failure() != nil
}
