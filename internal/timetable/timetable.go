// Package timetable works out when a schedule's runs are due, from a cron line
// in a time zone or from an interval. It is not offered to other programs.
package timetable

import (
	"errors"
	"strings"
	"time"

	// A host need not have a zone database.
	_ "time/tzdata"
)

// Timetable is an endless series of times, in whole seconds.
type Timetable interface {
	// Next returns the first time after the given one.
	Next(after time.Time) time.Time
	// Last returns the last time that is not after now, and how many come before it from
	// first on. first is a time of the series, and is not after now either.
	Last(first, now time.Time) (last time.Time, earlier int64)
	// String is the same for two timetables only if their times are.
	String() string
}

// Every is an interval, which counts from whatever time it is given.
type Every time.Duration

// Next implements Timetable.
func (e Every) Next(after time.Time) time.Time {
	return after.Truncate(time.Second).Add(time.Duration(e))
}

// Last implements Timetable.
func (e Every) Last(first, now time.Time) (time.Time, int64) {
	earlier := now.Sub(first) / time.Duration(e)
	return first.Add(earlier * time.Duration(e)), int64(earlier)
}

func (e Every) String() string {
	return "every " + strings.NewReplacer("h0m0s", "h", "m0s", "m").Replace(time.Duration(e).String())
}

// Zone finds a time zone by its IANA name. The empty name means UTC.
func Zone(name string) (*time.Location, error) {
	if name == "Local" || name == "localtime" {
		return nil, errors.New("would depend on the host: name the zone, such as Europe/Berlin or UTC")
	}
	zone, err := time.LoadLocation(name)
	if err != nil {
		return nil, errors.New("is not a time zone: write an IANA name with its capitals and underscores, such as Europe/Berlin, America/New_York or UTC")
	}
	return zone, nil
}
