package guest_test

import (
	"crypto/sha256"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"strings"
	"testing"
	"time"
	"unicode/utf8"
)

func noise(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{1}).Read(data)
	return data
}

func TestSplitCharacterArrivesWhole(t *testing.T) {
	a := startAgent(t)
	s := a.start(`printf 'a\xf0'; sleep 0.2; printf '\x9f\x8c'; sleep 0.2; printf '\xb3'; yes €🌳é | head -n 100000`)
	var text strings.Builder
	for m, last := s.next(); !last; m, last = s.next() {
		equal(t, utf8.Valid(m.Event.Data.Stdout), true)
		text.Write(m.Event.Data.Stdout)
	}
	equal(t, text.String(), "a🌳"+strings.Repeat("€🌳é\n", 100000))
}

func TestUnfinishedCharacterIsNotHeldForEver(t *testing.T) {
	a := startAgent(t)
	equal(t, a.start(`printf '\xff\xe2'; read`).until("\xe2"), "\xff\xe2")
	equal(t, a.start(`printf 'text\xe2'; read`).until("\xe2"), "text\xe2")
	equal(t, a.run(`printf '\xe2\x82'`), "\xe2\x82")
}

// stalled waits until the process sleeps in a write that makes no progress.
func (s *stream) stalled() {
	s.Helper()
	var last string
	unchanged := 0
	s.eventually("the command is slowed", func() bool {
		now := s.contentOf(fmt.Sprintf("/proc/%d/io", s.pid))
		if unchanged++; now != last {
			last, unchanged = now, 0
		}
		return unchanged > 30
	})
}

func TestSlowReaderSlowsTheCommandAndLosesNothing(t *testing.T) {
	a := startAgent(t)
	data := noise(16 << 20)
	must(t, os.WriteFile(a.outside("/home/user/data"), data, 0o644))
	s := a.start(`exec cat data`)
	s.stalled()
	o := s.finish()
	equal(t, o.end, success)
	equal(t, sha256.Sum256([]byte(o.stdout)), sha256.Sum256(data))
}

func TestKillAndTimeoutWorkUnderAStalledReader(t *testing.T) {
	a := startAgent(t)
	s := a.start(`exec yes`)
	s.stalled()
	s.kill()
	a.eventually("it dies", func() bool { return !a.alive(fmt.Sprint(s.pid)) })
	equal(t, s.finish().end, killed)

	s = a.start(`exec yes`, "Connect-Timeout-Ms", "500")
	a.eventually("it times out", func() bool { return !a.alive(fmt.Sprint(s.pid)) })
	equal(t, s.finish().err.Code, "deadline_exceeded")
}

func TestDroppedStreamNeitherKillsNorBlocks(t *testing.T) {
	a := startAgent(t)
	s := a.start(`exec head -c 100M /dev/zero`)
	s.stalled()
	must(t, s.body.Close())
	a.eventually("it ends", func() bool { return len(a.call("List", object{}).Processes) == 0 })
	equal(t, a.stream("Connect", object{"process": s.selector()}).finish().end, success)
}

func TestStalledFollowerStopsSlowingOthersAtItsTimeout(t *testing.T) {
	a := startAgent(t)
	s := a.start(`read; head -c 8M /dev/zero`)
	a.stream("Connect", object{"process": s.selector()}, "Connect-Timeout-Ms", "500").begun()
	s.send("stdin", "\n")
	equal(t, len(s.finish().stdout), 8<<20)
}

func TestSilentStreamsSendKeepalives(t *testing.T) {
	a := startAgent(t)
	command := a.start(`sleep 100`, "Keepalive-Ping-Interval", "1")
	watch := a.stream("WatchDir", object{"path": "/mnt"}, "Keepalive-Ping-Interval", "1").begun()
	m, _ := command.next()
	equal(t, m.Event.Keepalive != nil, true)
	m, _ = watch.next()
	equal(t, m.Keepalive != nil, true)
}

func TestStdinIsAPipeUnlessRefused(t *testing.T) {
	a := startAgent(t)
	s, data := a.start(`sha256sum; sleep 100`), noise(3<<20)
	s.send("stdin", string(data))
	a.call("CloseStdin", object{"process": s.selector()})
	a.call("CloseStdin", object{"process": s.selector()})
	equal(t, s.until("\n"), fmt.Sprintf("%x  -\n", sha256.Sum256(data)))
	equal(t, a.try("SendInput", object{"process": s.selector(), "input": object{"stdin": "eA=="}}).Code, "internal")
	equal(t, a.try("SendInput", object{"process": s.selector(), "input": object{"pty": "eA=="}}).Code, "invalid_argument")

	s = a.stream("Start", object{"process": bash(`cat; echo empty; sleep 100`), "stdin": false}).begun()
	equal(t, s.until("\n"), "empty\n")
	equal(t, a.try("SendInput", object{"process": s.selector(), "input": object{"stdin": "eA=="}}).Code, "internal")
}

func TestBlockedInputEndsAtItsTimeoutAndLaterInputWorks(t *testing.T) {
	a := startAgent(t)
	s := a.start(`until [ -e go ]; do sleep 0.05; done; tail -c 4`)
	flood := object{"process": s.selector(), "input": object{"stdin": make([]byte, 1<<20)}}
	equal(t, a.try("SendInput", flood, "Connect-Timeout-Ms", "300").Code, "deadline_exceeded")
	a.run(`touch go`)
	s.send("stdin", "last")
	a.call("CloseStdin", object{"process": s.selector()})
	equal(t, s.finish().stdout, "last")
}

func TestStreamedInputArrivesFrameByFrame(t *testing.T) {
	a := startAgent(t)
	s := a.start(`cat`)
	body, sender := io.Pipe()
	go func() {
		defer func() { _ = sender.Close() }()
		_, _ = sender.Write(frame(object{"start": object{"process": s.selector()}}))
		for _, word := range []string{"one", "two"} {
			_, _ = sender.Write(frame(object{"keepalive": object{}}))
			_, _ = sender.Write(frame(object{"data": object{"input": object{"stdin": []byte(word)}}}))
			s.until(word)
		}
	}()
	equal(t, a.streamFrom("StreamInput", body).finish().err, rpcError{})
}

func TestStreamedInputFailsWhileItsRequestIsStillOpen(t *testing.T) {
	a := startAgent(t)
	body, sender := io.Pipe()
	defer func() { _ = sender.Close() }()
	go func() { _, _ = sender.Write(frame(object{"start": object{"process": object{"pid": 99999}}})) }()
	equal(t, a.streamFrom("StreamInput", body).finish().err.Code, "not_found")
}

func size(columns, rows int) object { return object{"size": object{"cols": columns, "rows": rows}} }

func TestTerminalHasASizeAnOwnerAndJobControl(t *testing.T) {
	a := startAgent(t)
	shell := object{"cmd": "/bin/bash", "args": []string{"--norc", "-i"}}
	s := a.stream("Start", object{"process": shell, "pty": size(100, 30)}).begun()
	s.send("pty", "stty size >/dev/stdout; stat -c %U $(tty)\n")
	s.until("30 100\r\nuser\r\n")
	a.call("Update", object{"process": s.selector(), "pty": size(50, 20)})
	s.send("pty", "stty size; cat -n\n")
	s.until("20 50")
	// The shell would swallow an interrupt that came before cat runs.
	s.send("pty", "running\n")
	s.until("1\trunning")
	s.send("pty", "\x03")
	s.until("$ ")
	equal(t, a.try("CloseStdin", object{"process": s.selector()}).Code, "invalid_argument")
	equal(t, a.try("Update", object{"process": s.selector(), "pty": size(1<<16, 1)}).Code, "invalid_argument")
	s.send("pty", "exit\n")
	equal(t, s.finish().end.ExitCode, 130)
}

func TestTerminalEndsWithItsShellAndLosesNoOutput(t *testing.T) {
	a := startAgent(t)
	for range 5 {
		o := a.stream("Start", object{"process": bash(`trap '' HUP; sleep 100 & echo $!; seq 20000`), "pty": object{}}).finish()
		equal(t, o.end, success)
		lines := strings.Fields(o.stdout)
		equal(t, len(lines), 20001)
		equal(t, a.alive(lines[0]), true)
	}
}

func TestCommandMayCloseItsTerminalAndOpenItAgain(t *testing.T) {
	a := startAgent(t)
	s := a.stream("Start", object{"process": bash(`t=$(tty); exec <&- >&- 2>&-; sleep 0.5; exec <>$t >&0; echo back; read; echo "got $REPLY"`), "pty": object{}}).begun()
	s.until("back")
	s.send("pty", "this\n")
	s.until("got this")
	equal(t, s.finish().end, success)
}

func TestUnheldTerminalDoesNotKeepTheAgentBusy(t *testing.T) {
	a := startAgent(t)
	a.stream("Start", object{"process": bash(`exec sleep 100 <&- >&- 2>&-`), "pty": object{}}).begun()
	a.idle(300 * time.Millisecond)
}

func TestMemoryIsBoundedDuringABurstAndReturnedAfterIt(t *testing.T) {
	a := startAgent(t)
	idle := a.status("RssAnon")
	_, err := io.Copy(io.Discard, a.start(`head -c 300M /dev/zero`).body)
	must(t, err)
	a.run(`truncate -s 300M big`)
	download := a.open("GET", "/files?path=big", nil)
	equal(t, a.http("POST", "/files?path=copy", io.LimitReader(download.Body, 100<<20), "Content-Type", "application/octet-stream").status, 200)
	must(t, download.Body.Close())
	if peak := a.status("VmHWM"); peak > 64<<10 {
		t.Fatalf("the agent grew to %d KiB", peak)
	}
	a.eventually("memory is returned", func() bool { return a.status("RssAnon") < idle+2560 })
}
