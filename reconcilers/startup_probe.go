package reconcilers

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/types"

	v1 "coppice.dev/coppice/apis/v1"
)

const (
	defaultProbeTimeout = 30 * time.Second
	// Tries are a tenth of the time so far apart, within these bounds.
	firstProbeGap = 5 * time.Millisecond
	lastProbeGap  = 250 * time.Millisecond
	// stalledProbeGap holds once the timeout has passed.
	stalledProbeGap = 2 * time.Second
	// probeTick is how exactly paused time is left out.
	probeTick = 50 * time.Millisecond
)

var errFirstTry = errors.New("its first try has not ended")

// probing is the progress of one probe in one instance.
type probing struct {
	// name changes with the probe and with the sandbox's life.
	name    string
	probe   *v1.Probe
	timeout time.Duration

	// The claim lock guards the rest. stop is nil while no goroutine is trying.
	stop   context.CancelFunc
	spent  time.Duration
	passed bool
	// failure stays as it was at the timeout, since each change would be a write.
	failure error
}

func (p *probing) timedOut() bool { return p.spent >= p.timeout }

// record takes a try's outcome. It returns the time until the next try, and whether status should change.
func (p *probing) record(err error) (gap time.Duration, news bool) {
	switch {
	case err == nil:
		p.passed = true
		return 0, true
	case !p.timedOut():
		p.failure = err
		return min(max(p.spent/10, firstProbeGap), lastProbeGap), false
	case errors.Is(p.failure, errFirstTry):
		p.failure = err
		return stalledProbeGap, true
	}
	return stalledProbeGap, false
}

// convergeProbe has the probe tried in the background until it passes. It needs the work lock.
func (h *Host) convergeProbe(s *sandbox, running *instance, probe *v1.Probe) (passed bool, err error) {
	state, name := &running.startup, ""
	if probe != nil {
		encoded, _ := json.Marshal(probe)
		name = fmt.Sprintf("%d/%.8x", s.claim.life(), sha256.Sum256(encoded))
	}
	if state.probing != nil && state.probing.name != name {
		h.stopProbing(state.probing)
		state.probing = nil
	}
	if probe == nil || s.claim.Startup.Passed == name {
		return true, nil
	}
	if state.probing == nil {
		state.probing = &probing{name: name, probe: probe.DeepCopy(), timeout: defaultProbeTimeout, failure: errFirstTry}
		if probe.Timeout != nil {
			state.probing.timeout = probe.Timeout.Duration
		}
	}
	progress := h.keepProbing(s.claim.key(), running, state.probing)
	if !progress.timedOut() {
		// Nobody could have used it yet.
		h.keepAwake(s)
	}
	switch {
	case progress.passed:
		if err = h.amendClaim(s, func(c *claim) { c.Startup.Passed = name }); err == nil {
			h.reached("record probe")
		}
		return true, err
	case progress.timedOut():
		return false, stalled(v1.ReasonProbeFailed, "the readiness probe did not pass within %v: %v%s. "+
			"Mend the service or the probe, or raise readinessProbe.timeout", progress.timeout, progress.failure, commandsFate(s.claim.Startup.Result))
	}
	return false, &Failure{Reason: v1.ReasonProbePending, Message: "the readiness probe has not passed yet"}
}

// commandsFate names the likeliest cause of a failed probe, since an SDK's sandbox is deleted before anybody can look.
func commandsFate(result *v1.CommandResult) string {
	switch {
	case result == nil:
		return ""
	case result.ExitCode == nil:
		return "; the sandbox's command has ended: " + result.Error
	}
	return fmt.Sprintf("; the sandbox's command has exited with %d%s", *result.ExitCode, lastWords([]byte(result.Output)))
}

func lastWords(output []byte) string {
	const most = 200
	if words := strings.TrimSpace(printableEnd(output, most)); words != "" {
		return fmt.Sprintf(" after writing %q", words)
	}
	return ""
}

func (h *Host) stopProbing(p *probing) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if p.stop != nil {
		p.stop()
	}
}

// keepProbing begins the tries, or takes them up after a pause, and returns their progress.
func (h *Host) keepProbing(key types.NamespacedName, running *instance, p *probing) probing {
	stopped, stop := context.WithCancel(context.Background())
	h.mu.Lock()
	progress, begin := *p, p.stop == nil && !p.passed
	if begin {
		p.stop = stop
	}
	h.mu.Unlock()
	if !begin {
		stop()
		return progress
	}
	h.background(func(ctx context.Context) {
		defer stop()
		defer context.AfterFunc(ctx, stop)()
		h.background(func(context.Context) { h.tryUntilPassed(stopped, key, running, p) })
		h.timeProbe(stopped, key, running, p)
	})
	return progress
}

// timeProbe counts the time in which the sandbox runs. It returns when that pauses or ends, or the probe has passed.
func (h *Host) timeProbe(ctx context.Context, key types.NamespacedName, running *instance, p *probing) {
	ticker := time.NewTicker(probeTick)
	defer ticker.Stop()
	for last := time.Now(); ; {
		select {
		case <-ctx.Done():
			return
		case <-running.Done():
			return
		case <-ticker.C:
		}
		h.mu.Lock()
		before, paused := p.timedOut(), running.motion != moving
		if paused {
			p.stop = nil
		} else {
			p.spent += time.Since(last)
		}
		timedOut, passed := p.timedOut(), p.passed
		h.mu.Unlock()
		if last = time.Now(); paused || passed {
			return
		}
		if timedOut {
			ticker.Reset(stalledProbeGap)
		}
		if timedOut && !before {
			h.waker.WakeSandbox(key)
		}
	}
}

func (h *Host) tryUntilPassed(ctx context.Context, key types.NamespacedName, running *instance, p *probing) {
	for {
		err := tryProbe(ctx, running, p.probe, p.timeout)
		if ctx.Err() != nil {
			return
		}
		h.mu.Lock()
		gap, news := p.record(err)
		h.mu.Unlock()
		if news {
			h.waker.WakeSandbox(key)
		}
		if err == nil {
			return
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(gap):
		}
	}
}
