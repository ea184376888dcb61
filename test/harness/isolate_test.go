package harness

import (
	"bufio"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

func TestDaemonsRefuseToStartOutsideIsolate(t *testing.T) {
	t.Setenv("COPPICE_ISOLATED", "")
	if _, err := Start(t.Context(), Options{}); err == nil || !strings.Contains(err.Error(), "hack/isolate") {
		t.Errorf("got %v", err)
	}
}

// freebsdIsolate runs a script whose $0 is bin/coppice, with its scratch folder in parent.
func freebsdIsolate(t *testing.T, parent, script string) *Cmd {
	if err := Isolated(); err != nil {
		t.Fatal(err)
	}
	cmd := Command(t.Context(), Path("hack", "isolate-freebsd"), "sh", "-c", script, Path("bin", "coppice"))
	cmd.Env = append(cmd.Env, "ISOLATE_PARENT="+parent)
	return cmd
}

func TestFreeBSDsIsolatePassesOnSignalsAndRemovesItsFolder(t *testing.T) {
	parent := t.TempDir()
	cmd := freebsdIsolate(t, parent, `trap 'exit 7' INT; touch "$TMPDIR/file"; echo ready; for i in $(seq 600); do sleep 0.1; done`)
	out, err := cmd.StdoutPipe()
	if err := errors.Join(err, cmd.Start()); err != nil {
		t.Fatal(err)
	}
	_, err = bufio.NewReader(out).ReadString('\n')
	if err := errors.Join(err, cmd.Process.Signal(syscall.SIGINT)); err != nil {
		t.Fatal(err)
	}
	if err := cmd.Wait(); cmd.ProcessState.ExitCode() != 7 {
		t.Errorf("got %v, want exit code 7", err)
	}
	if left, _ := os.ReadDir(parent); len(left) > 0 {
		t.Errorf("it left %v", left)
	}
}

func TestFreeBSDsIsolateKeepsWhatItCannotPurgeUntilALaterRunCan(t *testing.T) {
	parent := t.TempDir()
	// This makes an installation and builds nothing. Then its format becomes one that purge refuses.
	const script = `"$0" prepare --data-dir "$TMPDIR/data" no-such-template; cat "$TMPDIR/data/FORMAT"; echo 999 >"$TMPDIR/data/FORMAT"`
	result, err := freebsdIsolate(t, parent, script).Result()
	kept, _ := filepath.Glob(filepath.Join(parent, "*", "data", "FORMAT"))
	if err != nil || len(kept) != 1 || !strings.Contains(result.Stderr, "is left") {
		t.Fatalf("it kept %v (%v): %s", kept, err, result)
	}
	if err := os.WriteFile(kept[0], []byte(result.Stdout), 0o600); err != nil {
		t.Fatal(err)
	}
	freebsdIsolate(t, parent, "true").Must(t)
	if left, _ := os.ReadDir(parent); len(left) > 0 {
		t.Errorf("it left %v", left)
	}
}
