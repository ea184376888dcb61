package agentapi

import (
	"slices"
	"strings"
)

const (
	// shortestHidden keeps a value such as "1" from blanking out every number.
	shortestHidden = 4
	blank          = "***"
)

// A Hider puts *** in place of each line of some values. The zero Hider changes nothing.
type Hider struct {
	// lines has the longest first: one may begin with another, and the first that matches wins.
	lines    []string
	replacer *strings.Replacer
}

// NewHider hides these values.
func NewHider(values []string) Hider {
	var lines []string
	for _, value := range values {
		for line := range strings.Lines(value) {
			if line = strings.TrimSpace(line); len(line) >= shortestHidden {
				lines = append(lines, line)
			}
		}
	}
	slices.SortFunc(lines, func(a, b string) int { return len(b) - len(a) })
	pairs := make([]string, 0, 2*len(lines))
	for _, line := range lines {
		pairs = append(pairs, line, blank)
	}
	return Hider{lines, strings.NewReplacer(pairs...)}
}

// Longest is how much of a stream's end may be the start of a value.
func (h Hider) Longest() int {
	if len(h.lines) == 0 {
		return 0
	}
	return len(h.lines[0])
}

// Replace must come before text is quoted or shortened.
func (h Hider) Replace(text string) string {
	if len(h.lines) == 0 {
		return text
	}
	return h.replacer.Replace(text)
}

// ReplaceInTail is Replace for text that has lost its start, and so may begin with the rest of a value.
func (h Hider) ReplaceInTail(text string) string {
	rest := 0
	for _, line := range h.lines {
		for n := min(len(line), len(text)); n > rest && n >= shortestHidden; n-- {
			if text[0] == line[len(line)-n] && strings.HasSuffix(line, text[:n]) {
				rest = n
			}
		}
	}
	if rest == 0 {
		return h.Replace(text)
	}
	return blank + h.Replace(text[rest:])
}

// LastOutput hides the values in what was kept of a command's output: at most its last MaxCommandOutputBytes.
func (h Hider) LastOutput(kept []byte) []byte {
	if len(kept) < MaxCommandOutputBytes {
		return []byte(h.Replace(string(kept)))
	}
	return []byte(h.ReplaceInTail(string(kept)))
}
