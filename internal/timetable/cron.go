package timetable

import (
	"time"

	"github.com/robfig/cron/v3"
)

const (
	day = 24 * time.Hour
	// lookBack bounds the work of counting the times that have passed.
	lookBack = 400 * day
)

// Cron is a cron line in a time zone.
type Cron struct {
	line string
	zone *time.Location
	// clock matches readings of the zone's clocks, given as if they were UTC. The
	// library's own handling of zones drops a skipped time and doubles a repeated one.
	clock *cron.SpecSchedule
	// hourly lines run in every hour, so they miss nothing when the clocks skip one.
	hourly bool
	// paced lines name a rate rather than times of day, and keep it when the clocks repeat an hour.
	paced bool
}

// Next implements Timetable. It looks at each period in which the zone's offset stays the same.
func (c *Cron) Next(after time.Time) time.Time {
	var best time.Time
	// No zone has moved its clocks by more than a day, so an earlier period cannot reach past after.
	for start := after.Add(-2 * day).Truncate(time.Second); best.IsZero() || start.Before(best); {
		offset, end := c.offsetAt(start), c.periodEnd(start)
		from, until := start, end
		if back := c.offsetAt(start.Add(-time.Second)) - offset; back > 0 && !c.paced {
			from = from.Add(back)
		}
		// A skipped time comes when it would have, had the clocks not moved yet.
		if forward := c.offsetAt(end) - offset; forward > 0 && !c.hourly {
			until = until.Add(forward)
		}
		reading := c.clock.Next(later(after, from.Add(-time.Second)).Add(offset).UTC())
		if reading.IsZero() {
			// The library looks five years ahead, and 2100 has no 29 February.
			start = end
			continue
		}
		if match := reading.Add(-offset); match.Before(until) && (best.IsZero() || match.Before(best)) {
			best = match
		}
		start = end
	}
	return best
}

func (c *Cron) offsetAt(t time.Time) time.Duration {
	_, seconds := t.In(c.zone).Zone()
	return time.Duration(seconds) * time.Second
}

// periodEnd is no later than the next change of offset.
func (c *Cron) periodEnd(start time.Time) time.Time {
	switch _, end := start.In(c.zone).ZoneBounds(); {
	case end.IsZero():
		return start.Add(lookBack)
	case end.After(start):
		return end
	}
	// On the last day of a leap year, ZoneBounds can report an end that has passed.
	return start.Add(day)
}

// Last implements Timetable. It counts only about the last year's times.
func (c *Cron) Last(first, now time.Time) (last time.Time, earlier int64) {
	last = first
	for next := c.Next(later(first, now.Add(-lookBack))); !next.After(now); next = c.Next(next) {
		last = next
		earlier++
	}
	return last, earlier
}

func (c *Cron) String() string {
	return c.line + " " + c.zone.String()
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
