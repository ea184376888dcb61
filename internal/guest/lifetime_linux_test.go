package guest_test

import (
	"fmt"
	"strconv"
	"strings"
	"testing"
)

func TestKillEndsAllDescendantsAndNoOthers(t *testing.T) {
	a := startAgent(t)
	bystander, victim := a.start(`sleep 100 & echo $!; wait`), a.start(`(sleep 100 & echo $!); sleep 100`)
	spared, doomed := bystander.until("\n"), victim.until("\n")
	victim.kill()
	equal(t, victim.finish().end, killed)
	a.eventually("the orphan is dead and reaped", func() bool { return !a.alive(doomed) })
	equal(t, a.alive(spared), true)
	equal(t, a.try("SendSignal", object{"process": victim.selector(), "signal": "SIGNAL_SIGKILL"}).Code, "not_found")
}

func TestSigtermCanBeHandled(t *testing.T) {
	a := startAgent(t)
	s := a.start(`trap 'echo bye; exit 7' TERM; (echo ready; exec sleep 100) & wait`)
	s.until("ready")
	equal(t, a.try("SendSignal", object{"process": s.selector()}).Code, "invalid_argument")
	a.call("SendSignal", object{"process": s.selector(), "signal": "SIGNAL_SIGTERM"})
	o := s.finish()
	equal(t, o.stdout, "bye\n")
	equal(t, o.end.ExitCode, 7)
}

func TestKillReachesDescendantsThatOutliveTheLeaderOnItsOutput(t *testing.T) {
	a := startAgent(t)
	s := a.start(`sleep 100 & echo $!`)
	child := s.until("\n")
	a.eventually("the leader exits", func() bool { return !a.alive(strconv.Itoa(s.pid)) })
	equal(t, len(a.call("List", object{}).Processes), 1)
	s.kill()
	equal(t, s.finish().end, success)
	a.eventually("the child dies", func() bool { return !a.alive(child) })
}

func TestKilledCommandEndsThoughAStrangerHoldsItsOutput(t *testing.T) {
	a := startAgent(t)
	s := a.start(`sleep 100`)
	a.start(fmt.Sprintf(`exec 5>/proc/%d/fd/1; echo held; sleep 100`, s.pid)).until("held")
	s.kill()
	equal(t, s.finish().end, killed)
}

func TestTimeoutEndsAllDescendants(t *testing.T) {
	a := startAgent(t)
	s := a.start(`sleep 100 & echo $!; wait`, "Connect-Timeout-Ms", "1000")
	child := s.until("\n")
	equal(t, s.finish().err.Code, "deadline_exceeded")
	a.eventually("the child dies", func() bool { return !a.alive(child) })
}

func TestABackgroundChildThatHoldsTheOutputOutlivesTheTimeoutAndCanStillWrite(t *testing.T) {
	a := startAgent(t)
	dir := a.run(`printf %s "$(mktemp -d)"`)
	s := a.start(`cd `+dir+` && until [ -e go ]; do sleep 0.02; done && echo late && touch wrote &`, "Connect-Timeout-Ms", "1000")
	equal(t, s.finish().err.Code, "deadline_exceeded")
	equal(t, len(a.call("List", object{}).Processes), 0)
	equal(t, a.run(`cd `+dir+`; touch go; until [ -e wrote ]; do sleep 0.02; done; echo done`, "Connect-Timeout-Ms", "60000"), "done\n")
}

func TestTimeoutHoldsAfterADisconnect(t *testing.T) {
	a := startAgent(t)
	s := a.start(`sleep 100`, "Connect-Timeout-Ms", "500")
	must(t, s.body.Close())
	equal(t, a.stream("Connect", object{"process": s.selector()}).begun().finish().end, killed)
}

func TestBackgroundChildrenOutliveANormalExitAndItsTimeout(t *testing.T) {
	a := startAgent(t)
	child := a.run(`sleep 100 >/dev/null 2>&1 & echo $!`, "Connect-Timeout-Ms", "1500")
	a.run(`sleep 1.7`)
	equal(t, a.alive(child), true)
	equal(t, len(a.call("List", object{}).Processes), 0)
}

func TestEndWaitsForABackgroundChildsOutput(t *testing.T) {
	equal(t, startAgent(t).run(`(sleep 0.3; echo late) & echo early`), "early\nlate\n")
}

func TestConnectFollowsFromNowAndRemembersTheEnd(t *testing.T) {
	a := startAgent(t)
	process := bash(`echo before; read; echo after; exit 4`)
	first := a.stream("Start", object{"process": process, "tag": "job"}).begun()
	first.until("before\n")
	listed := a.call("List", object{}).Processes[0]
	equal(t, listed.Pid, first.pid)
	equal(t, listed.Tag+string(encode(listed.Config)), "job"+string(encode(process)))

	brief := a.stream("Connect", object{"process": first.selector()}, "Connect-Timeout-Ms", "100")
	equal(t, brief.finish().err.Code, "deadline_exceeded")
	second := a.stream("Connect", object{"process": object{"tag": "job"}}).begun()
	first.send("stdin", "\n")
	o := first.finish()
	equal(t, o.stdout, "after\n")
	equal(t, second.finish(), o)

	equal(t, a.stream("Connect", object{"process": first.selector()}).begun().finish(), outcome{end: o.end})
	equal(t, a.stream("Connect", object{"process": object{"pid": 99999}}).finish().err.Code, "not_found")
}

func TestQuickCommandsAllEndAndLeaveABoundedTrace(t *testing.T) {
	a := startAgent(t)
	before := a.openFiles()
	var streams []*stream
	for i := range 300 {
		streams = append(streams, a.stream("Start", object{"process": object{"cmd": "echo", "args": []string{strconv.Itoa(i)}}}))
	}
	for i, s := range streams {
		equal(t, s.begun().finish(), outcome{stdout: fmt.Sprintln(i), end: success})
	}
	equal(t, a.stream("Connect", object{"process": streams[0].selector()}).finish().err.Code, "not_found")
	a.client.CloseIdleConnections()
	a.eventually("descriptors are closed", func() bool { return a.openFiles() <= before })
}

func TestManyRunningCommandsTakeNoThreadsAndHaveALimit(t *testing.T) {
	a := startAgent(t)
	sleep := object{"process": object{"cmd": "sleep", "args": []string{"100"}}}
	for range 512 {
		a.stream("Start", sleep).begun()
	}
	contains(t, a.stream("Start", sleep).finish().err.Message, "512 commands")
	if threads := a.status("Threads"); threads > 40 {
		t.Fatalf("the agent has %d threads", threads)
	}
}

func TestAgentSurvivesEverySignal(t *testing.T) {
	a := startAgent(t)
	a.run(`for n in {1..64}; do kill -$n 1; done; sleep 0.2`, as("root")...)
	equal(t, a.run(`echo alive`), "alive\n")
}

func TestOrphansAreReaped(t *testing.T) {
	a := startAgent(t)
	for _, pid := range strings.Fields(a.run(`for i in {1..50}; do (sleep 0.1 & echo $!); done`)) {
		a.eventually("the orphan is reaped", func() bool { return !a.alive(pid) })
	}
}

func TestBrokenAccountFilesLeaveRootAbleToMendThem(t *testing.T) {
	a := startAgent(t)
	for _, damage := range []string{"mkfifo $f", "ln -s /dev/zero $f", "ln -s $f $f", "truncate -s 1T $f", "mkdir $f"} {
		a.run(`for f in /etc/passwd /etc/group; do rm -rf $f; `+damage+`; done`, as("root")...)
		refusal := a.try("Stat", object{"path": "/"})
		equal(t, refusal.Code, "unauthenticated")
		contains(t, refusal.Message, "/etc/passwd")
		equal(t, a.call("Stat", object{"path": "/home/user"}, as("root")...).Entry.Owner, "4100")
		equal(t, a.write("/etc/passwd.new", passwd, as("root")...).status, 200)
		a.call("Remove", object{"path": "/etc/passwd"}, as("root")...)
		a.call("Move", object{"source": "/etc/passwd.new", "destination": "/etc/passwd"}, as("root")...)
		equal(t, a.run(`echo $UID`), "4100\n")
	}
}
