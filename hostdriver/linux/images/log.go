//go:build linux

package images

import (
	"bytes"
	"fmt"
	"io"
	"regexp"
	"strings"
)

const (
	keptLines       = 12
	packagesPerLine = 50
)

var login = regexp.MustCompile(`://[^/\s]*@`)

func hideLogins(text string) string {
	return login.ReplaceAllString(text, "://")
}

// buildLog boils mmdebstrap's thousands of lines down to a few dozen, and keeps those that explain a failure.
type buildLog struct {
	progress                   io.Writer
	partial                    []byte
	last, errors               []string
	fetched, unpacked, settled int
}

func (l *buildLog) Write(p []byte) (int, error) {
	l.partial = append(l.partial, p...)
	for {
		line, rest, complete := bytes.Cut(l.partial, []byte("\n"))
		if !complete {
			return len(p), nil
		}
		l.partial = rest
		l.take(hideLogins(strings.TrimSpace(string(line))))
	}
}

func (l *buildLog) take(line string) {
	l.last = append(l.last[max(0, len(l.last)-keptLines+1):], line)
	switch {
	case hasAnyPrefix(line, "E: ", "dpkg: error") && len(l.errors) < keptLines:
		l.errors = append(l.errors, line)
	case strings.HasPrefix(line, "I: ") && strings.HasSuffix(line, "..."):
		say(l.progress, "%s", strings.TrimSuffix(line[len("I: "):], "..."))
	case strings.HasPrefix(line, "Get:"):
		l.count(&l.fetched, "fetched %d files")
	case strings.HasPrefix(line, "Unpacking "):
		l.count(&l.unpacked, "unpacked %d packages")
	case strings.HasPrefix(line, "Setting up "):
		l.count(&l.settled, "set up %d packages")
	}
}

func (l *buildLog) count(counter *int, format string) {
	if *counter++; *counter%packagesPerLine == 0 {
		say(l.progress, format, *counter)
	}
}

func (l *buildLog) explanation() string {
	if l.errors != nil {
		return strings.Join(l.errors, "\n")
	}
	return strings.Join(l.last, "\n")
}

// say writes a line of progress. A reader that has gone is no reason to fail a build.
func say(progress io.Writer, format string, args ...any) {
	_, _ = fmt.Fprintf(progress, format+"\n", args...)
}
