package timetable_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"coppice.dev/coppice/internal/timetable"
)

// Lord Howe moves by half an hour and Troll by two. Havana, Santiago, Beirut, Cairo and the Azores move at midnight.
var zones = []string{
	"Europe/Berlin", "America/New_York", "Australia/Lord_Howe", "Antarctica/Troll", "America/Havana", "America/Santiago",
	"Asia/Beirut", "Africa/Cairo", "Atlantic/Azores", "Pacific/Chatham", "America/St_Johns", "Europe/Dublin", "America/Nuuk",
}

func parse(t *testing.T, line, zoneName string) *timetable.Cron {
	t.Helper()
	zone, err := timetable.Zone(zoneName)
	if err != nil {
		t.Fatal(err)
	}
	table, err := timetable.ParseCron(line, zone)
	if err != nil {
		t.Fatalf("%q %v", line, err)
	}
	return table
}

func between(table timetable.Timetable, after, before time.Time) (times []time.Time) {
	for next := table.Next(after); next.Before(before); next = table.Next(next) {
		times = append(times, next)
	}
	return times
}

func offset(t time.Time) time.Duration {
	_, seconds := t.Zone()
	return time.Duration(seconds) * time.Second
}

// atEachChange finds the changes of offset in a few years by looking at the clocks.
func atEachChange(t *testing.T, check func(random *rand.Rand, change time.Time, shift time.Duration)) {
	random := rand.New(rand.NewPCG(4, 2))
	for _, name := range zones {
		zone, err := timetable.Zone(name)
		if err != nil {
			t.Fatal(err)
		}
		changes := 0
		for _, year := range []int{2024, 2027, 2028, 2040} {
			for at := time.Date(year, 1, 1, 12, 0, 0, 0, zone); at.Year() == year; at = at.Add(15 * time.Minute) {
				if shift := offset(at) - offset(at.Add(-time.Second)); shift != 0 {
					changes++
					check(random, at, shift)
				}
			}
		}
		if changes < 2 {
			t.Errorf("%s changed its clocks %d times, so it tests nothing", name, changes)
		}
	}
}

func TestFixedTimeRunsOnceADayThroughEveryChangeOfTheClocks(t *testing.T) {
	atEachChange(t, func(random *rand.Rand, change time.Time, _ time.Duration) {
		for range 20 {
			// Most of these readings are skipped or repeated, or border on those that are.
			reading := change.UTC().Add(offset(change) + time.Duration(random.IntN(49)-24)*5*time.Minute)
			table := parse(t, fmt.Sprintf("%d %d * * *", reading.Minute(), reading.Hour()), change.Location().String())
			var want []time.Time
			for days := -2; days <= 2; days++ {
				want = append(want, firstReaching(reading.AddDate(0, 0, days), change))
			}
			got := between(table, want[0].Add(-12*time.Hour), want[4].Add(12*time.Hour))
			if !slices.EqualFunc(got, want, time.Time.Equal) {
				t.Fatalf("%v around %v:\ngot  %v\nwant %v", table, change, got, want)
			}
		}
	})
}

// firstReaching is when the clocks first show a reading, or would have if they had not skipped it.
func firstReaching(reading, change time.Time) time.Time {
	byOld, byNew := reading.Add(-offset(change.Add(-time.Second))), reading.Add(-offset(change))
	if byOld.Before(change) || byNew.Before(change) {
		return byOld
	}
	return byNew
}

func TestFrequentLinesKeepTheirPaceThroughEveryChangeOfTheClocks(t *testing.T) {
	atEachChange(t, func(random *rand.Rand, change time.Time, shift time.Duration) {
		paces := map[string]time.Duration{"* * * * *": time.Minute, "*/15 * * * *": 15 * time.Minute, "10,40 * * * *": 30 * time.Minute, "*/5 20-23,0-9 * * *": 5 * time.Minute}
		if shift%time.Hour == 0 {
			paces[fmt.Sprint(random.IntN(60), " * * * *")] = time.Hour
		}
		for line, pace := range paces {
			times := between(parse(t, line, change.Location().String()), change.Add(-2*time.Hour), change.Add(3*time.Hour))
			if len(times) < 4 {
				t.Fatalf("%q around %v: only %v", line, change, times)
			}
			for i := range times[1:] {
				if gap := times[i+1].Sub(times[i]); gap != pace {
					t.Fatalf("%q around %v: %v comes %v after the one before", line, change, times[i+1], gap)
				}
			}
		}
	})
}

func TestTimesDoNotDependOnWhenTheDaemonAsks(t *testing.T) {
	atEachChange(t, func(random *rand.Rand, change time.Time, _ time.Duration) {
		for _, line := range []string{"15,45 0-3 * * *", "0 */2 * * *", "*/20 2,23 * * *", "30 * * * *"} {
			table := parse(t, line, change.Location().String())
			times := between(table, change.Add(-48*time.Hour), change.Add(48*time.Hour))
			for range 10 {
				now := change.Add(time.Duration(random.Int64N(int64(6*time.Hour))) - 3*time.Hour)
				coming := slices.IndexFunc(times, now.Before)
				last, earlier := table.Last(times[0], now)
				if next := table.Next(now); !next.Equal(times[coming]) || !last.Equal(times[coming-1]) || earlier != int64(coming-1) {
					t.Fatalf("%v at %v: next %v, last %v after %d, in %v", table, now, next, last, earlier, times)
				}
			}
		}
	})
}

func TestLinesAsPeopleWriteThemGiveTheirTimes(t *testing.T) {
	for _, c := range []struct{ line, zone, after, want string }{
		{"30 2 * * *", "Europe/Berlin", "2027-03-27T12:00:00Z", "2027-03-28T03:30:00+02:00"},
		{"30 2 * * *", "Europe/Berlin", "2027-10-31T02:30:00+02:00", "2027-11-01T02:30:00+01:00"},
		{"0 12 * * *", "Europe/Berlin", "2040-12-31T12:00:00Z", "2041-01-01T12:00:00+01:00"},
		{" 0\t9  * * MON-FRI\n", "Asia/Kolkata", "2027-01-01T12:00:00Z", "2027-01-04T09:00:00+05:30"},
		{"0 0 * * 7", "", "2027-01-01T12:00:00Z", "2027-01-03T00:00:00Z"},
		{"0 0 * * 6-7", "", "2027-01-02T12:00:00Z", "2027-01-03T00:00:00Z"},
		{"0 0 * * Sat-Sun", "", "2027-01-01T12:00:00Z", "2027-01-02T00:00:00Z"},
		{"00 03 13 * fri", "", "2027-01-09T00:00:00Z", "2027-01-13T03:00:00Z"},
		{"@Daily", "America/Havana", "2027-03-13T12:00:00Z", "2027-03-14T01:00:00-04:00"},
		{"0 0 29 2 *", "", "2096-03-01T00:00:00Z", "2104-02-29T00:00:00Z"},
	} {
		after, _ := time.Parse(time.RFC3339, c.after)
		want, _ := time.Parse(time.RFC3339, c.want)
		if got := parse(t, c.line, c.zone).Next(after); !got.Equal(want) {
			t.Errorf("%q in %q after %s: got %v, want %s", c.line, c.zone, c.after, got, c.want)
		}
	}
}

func TestBadLineIsRefusedWithItsFault(t *testing.T) {
	for line, want := range map[string]string{
		"": "is empty", "* * * *": "4 of its 5", "0 0 3 * * *": "leave out seconds", "*/5****": "spaces between",
		"60 * * * *": `"60" for the minute`, "0 24 * * *": `"24" for the hour`, "0 22-2 * * *": "rising ranges",
		"0 0 L * *": "day of the month", "0 0 1 13 *": "for the month", "0 0 * * 8": "day of the week", "0 0 * * monday": "SUN to SAT",
		", * * * *": "for the minute", "*-5 * * * *": "for the minute", "*/0 * * * *": "for the minute", "*/90 * * * *": "every: 90m",
		"0 0 30 2 *": "never comes", "TZ=UTC": "timeZone", "CRON_TZ=UTC 0 3 * * *": "timeZone", "@every 5m": "every: 30m", "@reboot": "@hourly",
		strings.Repeat("1,", 300): "longer than",
	} {
		if _, err := timetable.ParseCron(line, time.UTC); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", line, err, want)
		}
	}
	for _, name := range []string{"Local", "Berlin", "UTC+2", "../../etc/passwd", "Europe"} {
		if _, err := timetable.Zone(name); err == nil {
			t.Errorf("the zone %q was accepted", name)
		}
	}
}

func TestIntervalKeepsItsPhaseOverAGap(t *testing.T) {
	table, first := timetable.Every(90*time.Second), time.Unix(1000, 0)
	last, earlier := table.Last(first, time.Unix(1400, 5))
	if last.Unix() != 1360 || earlier != 4 || table.Next(last).Unix() != 1450 {
		t.Errorf("last %d after %d, then %d", last.Unix(), earlier, table.Next(last).Unix())
	}
}
