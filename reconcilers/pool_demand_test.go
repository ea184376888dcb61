package reconcilers

import (
	"testing"
	"time"
)

func TestDemandIsTheBusiestRecentSpell(t *testing.T) {
	var d demand
	start := time.Unix(1_000_000, 0)
	for after, creates := range map[time.Duration]int{0: 7, time.Minute: 3} {
		for range creates {
			d.note(start.Add(after))
		}
	}
	for after, want := range map[time.Duration]int{time.Minute: 7, 2 * time.Minute: 3, 3 * time.Minute: 0} {
		if got := d.peak(start.Add(after)); got != want {
			t.Errorf("after %v it is %d, not %d", after, got, want)
		}
	}
}
