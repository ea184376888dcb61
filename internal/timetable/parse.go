package timetable

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/robfig/cron/v3"
)

const (
	maxLineBytes = 512
	everyHour    = 1<<24 - 1
)

var (
	fields = []struct {
		name, takes string
		values      int
	}{
		{"minute", "0 to 59", 60},
		{"hour", "0 to 23", 24},
		{"day of the month", "1 to 31", 31},
		{"month", "1 to 12 or JAN to DEC", 12},
		{"day of the week", "0 to 7 or SUN to SAT", 7},
	}
	names = []string{"@hourly", "@daily", "@midnight", "@weekly", "@monthly", "@yearly", "@annually"}
	// The library passes over an empty item, and over whatever follows "*-".
	wellFormed    = regexp.MustCompile(`^([*?]|\w+(-\w+)?)(/\d+)?$`)
	untilSunday   = regexp.MustCompile(`^([1-6]|mon|tue|wed|thu|fri|sat)-(7|sun)$`)
	errNeverComes = errors.New("names a day that never comes: check the day of the month against the month")
)

// ParseCron reads five fields, or a name such as @daily. Its errors complete a sentence about the line, and name the fix.
func ParseCron(line string, zone *time.Location) (*Cron, error) {
	if len(line) > maxLineBytes {
		return nil, fmt.Errorf("is longer than %d bytes: use ranges and steps, such as 1-5 or */10", maxLineBytes)
	}
	words := strings.Fields(strings.ToLower(line))
	if err := checkWords(words); err != nil {
		return nil, err
	}
	parsed, err := cron.ParseStandard(strings.Join(words, " "))
	if err != nil {
		return nil, err
	}
	clock := parsed.(*cron.SpecSchedule)
	clock.Location = time.UTC
	if clock.Next(time.Unix(0, 0).UTC()).IsZero() {
		return nil, errNeverComes
	}
	hourly := clock.Hour&everyHour == everyHour
	return &Cron{
		line: strings.Join(strings.Fields(line), " "), zone: zone, clock: clock,
		hourly: hourly, paced: hourly || strings.HasPrefix(words[0], "*"),
	}, nil
}

// checkWords also respells Sundays for the library.
func checkWords(words []string) error {
	const form = `write minute, hour, day of the month, month and day of the week, such as "0 3 * * *"`
	switch {
	case len(words) == 0:
		return errors.New("is empty: " + form)
	case strings.HasPrefix(words[0], "tz=") || strings.HasPrefix(words[0], "cron_tz="):
		return errors.New("cannot hold a zone: put that in timeZone")
	case words[0] == "@every":
		return errors.New("cannot hold an interval: write every: 30m in its place")
	case len(words) == 1 && slices.Contains(names, words[0]):
		return nil
	case strings.HasPrefix(words[0], "@"):
		return errors.New("is not one of " + strings.Join(names, ", "))
	case len(words) > len(fields):
		return fmt.Errorf("has %d fields, not 5: leave out seconds, years and commands, and %s", len(words), form)
	case len(words) < len(fields):
		return fmt.Errorf("has %d of its 5 fields: %s, with spaces between them", len(words), form)
	}
	for place, word := range words {
		items := strings.Split(word, ",")
		for i, item := range items {
			if place == len(fields)-1 {
				items[i] = withSundayAsZero(item)
			}
			if err := checkItem(place, item, items[i]); err != nil {
				return err
			}
		}
		words[place] = strings.Join(items, ",")
	}
	return nil
}

func withSundayAsZero(item string) string {
	switch item {
	case "7":
		return "0"
	case "0-7":
		return "0-6"
	}
	return untilSunday.ReplaceAllString(item, "$1-6,0")
}

// checkItem parses one item alone, so that the error can name its field.
func checkItem(place int, typed, item string) error {
	field := fields[place]
	alone := slices.Repeat([]string{"*"}, len(fields))
	alone[place] = item
	if _, err := cron.ParseStandard(strings.Join(alone, " ")); err != nil || !wellFormed.MatchString(typed) {
		return fmt.Errorf("has %.32q for the %s, which takes %s, lists (1,3), rising ranges (1-5), steps (*/2) and *", typed, field.name, field.takes)
	}
	_, step, _ := strings.Cut(item, "/")
	if size, _ := strconv.Atoi(step); size > field.values {
		return fmt.Errorf("has the step %d for the %s, which only takes %s: for such an interval, write every: 90m or the like in place of cron", size, field.name, field.takes)
	}
	return nil
}
