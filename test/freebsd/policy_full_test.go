//go:build linux && full

package freebsd

import (
	"errors"
	"runtime"
	"sync"
	"testing"

	"coppice.dev/coppice/hostdriver"
)

func TestACrashInAChangeOfPoliciesOpensNothingAndLeaksNothing(t *testing.T) {
	l := newLinked(t)
	a, b := l.start(), l.start()
	limited := allowing(public4)
	limited.Upload = 1e9
	for steps, crashed := 1, true; crashed; steps++ {
		left := 0
		l.config.Step = func(string) {
			if left--; left == 0 {
				runtime.Goexit()
			}
		}
		l.open()
		l.set(hostdriver.Policy{DenyAll: true}, a, b)
		left, crashed = steps, true
		var working sync.WaitGroup
		working.Go(func() {
			a.Policy, b.Policy = limited, limited
			if err := errors.Join(l.SetPolicy(t.Context(), a.Link, b.Link), l.Detach(t.Context(), a.ID), l.Detach(t.Context(), b.ID)); err != nil {
				t.Error(err)
			}
			crashed = false
		})
		working.Wait()
		if left = 0; !crashed && steps < 10 {
			t.Errorf("there were only %d steps", steps-1)
		}
		b.isCutOff(t, other4)

		l.open()
		listed, err := l.List(t.Context())
		must(t, err)
		for _, id := range listed {
			must(t, l.Detach(t.Context(), id))
		}
		if l.holds("pipe") || l.holds(sharedID) || l.holds(l.anchorOf(a)) || l.holds(l.anchorOf(b)) {
			t.Fatalf("a crash at step %d left %q", steps, l.Inventory())
		}
		for _, j := range []*jailed{a, b} {
			j.Policy = hostdriver.Policy{}
			_, err := l.Attach(t.Context(), j.Link)
			must(t, err)
		}
	}
}
