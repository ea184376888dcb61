package daemon

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/google/renameio/v2"

	"coppice.dev/coppice/hostdriver"
	"coppice.dev/coppice/hostdriver/conformance"
)

const (
	reportName = "self-test.txt"
	// mostDiagnoses keeps the report of a host where every case fails short enough to paste.
	mostDiagnoses = 3
	// mostErrorLines is for a build's or a tool's output in an error.
	mostErrorLines = 40
)

// report is what the doctor prints, and keeps for a bug report.
type report struct {
	out       io.Writer
	began     time.Time
	results   page
	diagnoses []string
	// evidence is what the host showed when the current case failed.
	evidence string
}

// add prints a result. The further lines of its text are indented, so that none passes for another result.
func (r *report) add(label, format string, args ...any) {
	lines := strings.Split(strings.TrimSpace(fmt.Sprintf(format, args...)), "\n")
	if len(lines) > mostErrorLines {
		lines = append(append(lines[:1:1], "..."), lines[len(lines)-mostErrorLines:]...)
	}
	for _, line := range lines {
		text := fmt.Sprintf("%-4s  %s\n", label, harmless(line))
		r.results.WriteString(text)
		_, _ = io.WriteString(r.out, text)
		label = ""
	}
}

// look keeps what `coppice diagnose` would see of the self-test's installation now.
func (r *report) look(ctx context.Context, config hostdriver.Config, since time.Time) {
	if len(r.diagnoses) >= mostDiagnoses || r.evidence != "" || ctx.Err() != nil {
		return
	}
	var p page
	f := findings{question: hostdriver.Question{Since: since}}
	if err := f.examine(ctx, config); err != nil {
		p.line("%v", err)
	} else {
		f.write(&p)
	}
	r.evidence = p.String()
}

// blame files the evidence under the step that failed.
func (r *report) blame(step string) {
	if r.evidence != "" {
		r.diagnoses = append(r.diagnoses, fmt.Sprintf("\n== What diagnose saw when this failed: %s\n%s", step, r.evidence))
	}
	r.evidence = ""
}

func (r *report) addCase(result conformance.Result, interrupted bool) {
	switch took := result.Took.Round(time.Millisecond); {
	case result.Err == nil:
		r.add("ok", "%s (%s)", result.Name, took)
	case interrupted:
		r.add("stop", "%s (%s): interrupted", result.Name, took)
	default:
		r.add("FAIL", "%s (%s): %v", result.Name, took, result.Err)
	}
}

// save writes the report, in the temporary folder if the data folder does not take it, and says where.
func (r *report) save(hostDir string, outcome error) error {
	var p page
	p.line("Coppice %s", describeSystem())
	p.line("Self-test at %s, for %s", r.began.UTC().Format(time.RFC3339), time.Since(r.began).Round(time.Second))
	p.line("Outcome: %v", cmp.Or[any](outcome, "passed"))
	text := []byte(p.String() + "\n" + r.results.String() + strings.Join(r.diagnoses, ""))

	path := filepath.Join(hostDir, reportName)
	if err := errors.Join(os.MkdirAll(hostDir, 0o700), renameio.WriteFile(path, text, 0o600)); err != nil {
		file, tempErr := os.CreateTemp("", "coppice-report-*.txt")
		if tempErr == nil {
			_, tempErr = file.Write(text)
			path, tempErr = file.Name(), errors.Join(tempErr, file.Close())
		}
		if tempErr != nil {
			return fmt.Errorf("writing the report: %w", errors.Join(err, tempErr))
		}
	}
	_, _ = fmt.Fprintf(r.out, "The report, for pasting into a bug report, is in %s\n", path)
	return nil
}

// watchedDriver lets the conformance suite show a failed case's instances before it removes them.
type watchedDriver struct {
	hostdriver.Driver
	look func()
}

func (w watchedDriver) CaseFailed() { w.look() }
