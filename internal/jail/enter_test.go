package jail

import (
	"bytes"
	"errors"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

const goodBoot = `{"JID":7,"LoginClasses":["a"]}`

// enterWith returns what the guest answered, and whether its socket is still served.
func enterWith(t *testing.T, m *model, message string) (answer string, served bool, err error) {
	t.Helper()
	address := &net.UnixAddr{Name: filepath.Join(t.TempDir(), "s")}
	host, err := net.ListenUnix("unix", address)
	if err != nil {
		t.Fatal(err)
	}
	host.SetUnlinkOnClose(false)
	socket, err := host.File()
	if err := errors.Join(err, host.Close()); err != nil {
		t.Fatal(err)
	}
	console := bytes.NewBufferString(message)
	listener, _, err := enter(m, console, socket)
	if err == nil {
		defer func() { _ = listener.Close() }()
	}
	if !errors.Is(socket.Close(), os.ErrClosed) {
		t.Error("the inherited descriptor is still open, for commands to inherit")
	}
	conn, dialErr := net.DialUnix("unix", nil, address)
	if dialErr == nil {
		_ = conn.Close()
	}
	return console.String(), dialErr == nil, err
}

func TestGuestIsHiddenBeforeItAttachesAndReadyOnlyAfter(t *testing.T) {
	m := newModel()
	answer, served, err := enterWith(t, m, goodBoot)
	if steps := strings.Join(m.calls, " "); err != nil || answer != Ready || !served || steps != "hide attach reaper login" {
		t.Fatalf("answered %q after %q, served %t: %v", answer, steps, served, err)
	}
}

func TestGuestNeverServesOnTheHost(t *testing.T) {
	for _, message := range []string{"", "{}", `{"JID":0,"LoginClasses":["a"]}`, `{"JID":-1,"LoginClasses":["a"]}`} {
		m := newModel()
		if answer, served, err := enterWith(t, m, message); err == nil || answer != "" || served || len(m.calls) > 0 {
			t.Errorf("%q: answered %q after %q, served %t: %v", message, answer, m.calls, served, err)
		}
	}
}

func TestGuestIsNotReadyIfAStepFails(t *testing.T) {
	for _, step := range []string{"hide", "attach", "reaper", "login"} {
		m := newModel()
		m.refuse = step
		if answer, served, err := enterWith(t, m, goodBoot); err == nil || answer != "" || served {
			t.Errorf("without %s: answered %q, served %t: %v", step, answer, served, err)
		}
	}
}
