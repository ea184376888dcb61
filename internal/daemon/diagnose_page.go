package daemon

import (
	"fmt"
	"regexp"
	"runtime"
	"strconv"
	"strings"
	"text/tabwriter"

	"golang.org/x/sys/unix"

	"coppice.dev/coppice/internal/version"
)

const (
	hidden        = "[hidden]"
	mostRows      = 100
	mostCellRunes = 500
)

// credentials are API keys, and the user and password in a URL, such as a proxy's.
var credentials = regexp.MustCompile(`e2b_[0-9a-f]{40}|(://)[^/\s]+(@)`)

// page is output that is safe to show and to share, whoever wrote the text that goes in.
type page struct {
	strings.Builder
}

// harmless returns one line of bounded length, with no credentials and nothing that a terminal acts on.
func harmless(text string) string {
	text = credentials.ReplaceAllString(strings.ToValidUTF8(text, "?"), "${1}"+hidden+"${2}")
	var safe []rune
	// A run of spaces could wrap text to where it passes for a line of its own.
	for _, r := range strings.Join(strings.Fields(text), " ") {
		switch {
		case len(safe) >= mostCellRunes:
			return string(safe) + "..."
		case strconv.IsPrint(r):
			safe = append(safe, r)
		default:
			safe = append(safe, []rune(strings.Trim(strconv.QuoteRune(r), "'"))...)
		}
	}
	return string(safe)
}

func (p *page) line(format string, args ...any) {
	p.WriteString(harmless(fmt.Sprintf(format, args...)) + "\n")
}

// section writes a title, and beneath it the first rows as columns. heading may be empty.
func (p *page) section(title, heading string, rows [][]any) {
	p.WriteString("\n" + title + "\n")
	if len(rows) == 0 {
		p.WriteString("  none\n")
		return
	}
	var aligned strings.Builder
	columns := tabwriter.NewWriter(&aligned, 0, 0, 2, ' ', 0)
	if heading != "" {
		_, _ = fmt.Fprintln(columns, strings.ReplaceAll(heading, " ", "\t"))
	}
	for _, row := range rows[:min(len(rows), mostRows)] {
		cells := make([]string, len(row))
		for i, cell := range row {
			cells[i] = harmless(fmt.Sprint(cell))
		}
		_, _ = fmt.Fprintln(columns, strings.Join(cells, "\t"))
	}
	_ = columns.Flush()
	for line := range strings.Lines(aligned.String()) {
		p.WriteString("  " + strings.TrimRight(line, " \n") + "\n")
	}
	if len(rows) > mostRows {
		_, _ = fmt.Fprintf(p, "  and %d more\n", len(rows)-mostRows)
	}
}

// describeSystem leaves out the machine's name.
func describeSystem() string {
	var name unix.Utsname
	_ = unix.Uname(&name)
	return fmt.Sprintf("%s (%s) on %s %s %s, %d cores", version.String(), runtime.Version(),
		unix.ByteSliceToString(name.Sysname[:]), unix.ByteSliceToString(name.Release[:]), runtime.GOARCH, runtime.NumCPU())
}
