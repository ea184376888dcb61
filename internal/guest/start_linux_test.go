package guest_test

import (
	"fmt"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

func TestCommandReportsItsOutputPidAndExit(t *testing.T) {
	a := startAgent(t)
	s := a.start(`echo $$; echo oops >&2; exit 3`)
	equal(t, s.finish(), outcome{
		stdout: fmt.Sprintln(s.pid), stderr: "oops\n",
		end: end{ExitCode: 3, Exited: true, Status: "exit status 3", Error: "exit status 3"},
	})
	equal(t, a.start(`kill -9 $$`).finish().end, killed)
}

func TestNullsAndUnknownFieldsAreAccepted(t *testing.T) {
	a := startAgent(t)
	config := object{"cmd": "pwd", "args": nil, "envs": nil, "cwd": nil, "novelty": 1}
	o := a.stream("Start", object{"process": config, "pty": nil, "tag": nil, "stdin": nil, "novelty": object{}}).finish()
	equal(t, o, outcome{stdout: "/home/user\n", end: success})
	a.call("ListDir", object{"path": "/home", "depth": nil, "novelty": []int{1}})
	a.call("CreateWatcher", object{"path": "/home", "recursive": nil, "include_entry": nil})
}

func TestCommandRunsAsItsUserWithTheirGroups(t *testing.T) {
	a := startAgent(t)
	equal(t, a.run(`id -un; id -G; echo $HOME $USER $LOGNAME`), "user\n4100 4200\n/home/user user user\n")
	equal(t, a.run(`id -G; pwd`, as("root")...), "0\n/root\n")
	equal(t, a.run(`pwd`, as("homeless")...), "/\n")
	refusal := rpcError{"unauthenticated", "invalid username: 'new'"}
	equal(t, a.stream("Start", object{"process": bash("true")}, as("new")...).finish().err, refusal)
	a.run(`printf 'bad:x:oops:0::/:\nnew:x:4102:4102::/mnt:/bin/sh\r\n' >>/etc/passwd`, as("root")...)
	equal(t, a.run(`id -u`, as("new")...), "4102\n")
	equal(t, a.try("Stat", object{"path": "/"}, as("bad")...).Code, "unauthenticated")
}

func TestConfigSetsDefaultsThatARequestOverrides(t *testing.T) {
	a := startAgent(t)
	equal(t, a.http("GET", "/envs", nil).body, "{}")
	config := `{"env":{"A":"config","B":"config","HOME":"/elsewhere"},"user":"root","workdir":"/mnt","novelty":1}`
	equal(t, a.http("PUT", "/coppice/config", strings.NewReader(config)).status, 204)
	process := bash(`echo "$A $B $HOME $USER $PWD"`)
	process["envs"] = object{"B": "a=b\n$(c)"}
	equal(t, a.stream("Start", object{"process": process}).finish().stdout, "config a=b\n$(c) /elsewhere root /mnt\n")
	equal(t, a.call("Stat", object{}).Entry.Path, "/mnt")
	equal(t, a.call("Stat", object{"path": "."}).Entry.Path, "/root")

	equal(t, a.http("PUT", "/coppice/config", strings.NewReader(`{"env":{"A=":""}}`)).status, 400)
	equal(t, a.http("GET", "/envs", nil).body, `{"A":"config","B":"config","HOME":"/elsewhere"}`)
	a.http("PUT", "/coppice/config", strings.NewReader(`{}`))
	equal(t, a.run(`echo "$A$USER"`), "user\n")
}

func TestBareNameIsFoundInTheCommandsOwnPath(t *testing.T) {
	a := startAgent(t)
	a.run(`mkdir -p work/bin; printf '#!/bin/sh\necho mine' >work/bin/ls; chmod +x work/bin/ls`)
	for _, path := range []string{"/missing:/home/user/work/bin:/bin", "bin"} {
		process := object{"cmd": "ls", "cwd": "~/work", "envs": object{"PATH": path}}
		equal(t, a.stream("Start", object{"process": process}).finish().stdout, "mine\n")
	}
}

func TestBadStartsNameTheirCauseAndLeakNothing(t *testing.T) {
	a := startAgent(t)
	a.run(`mkfifo fifo; chmod +x fifo; ln -s loop loop`)
	before := a.openFiles()
	for cause, process := range map[string]object{
		"cmd is empty":              {},
		"not in the command's PATH": {"cmd": "no-such-program"},
		"no such file":              {"cmd": "/no/such/program"},
		"permission denied":         {"cmd": "./fifo"},
		"'/gone' does not exist":    {"cmd": "true", "cwd": "/gone"},
		"is not a directory":        {"cmd": "true", "cwd": "fifo"},
		"symbolic links":            {"cmd": "true", "cwd": "loop"},
		"as user in '/root'":        {"cmd": "true", "cwd": "/root"},
		"NUL":                       {"cmd": "true", "args": []string{"a\x00"}},
		`"A=B"`:                     {"cmd": "true", "envs": object{"A=B": ""}},
		"too long":                  {"cmd": "true", "args": []string{strings.Repeat("x", 3<<20)}},
	} {
		err := a.stream("Start", object{"process": process}).finish().err
		contains(t, err.Message, cause)
		equal(t, err.Code, "invalid_argument")
	}
	contains(t, a.stream("Start", object{"process": bash("true"), "tag": strings.Repeat("x", 1025)}).finish().err.Message, "tag")
	a.eventually("descriptors are closed", func() bool { return a.openFiles() <= before })
	contains(t, a.try("Stat", object{"path": strings.Repeat("x", 8<<20)}).Message, "larger than")
}

func TestCommandInheritsNothingFromTheAgent(t *testing.T) {
	a := startAgent(t)
	a.start(`sleep 100`)
	status := a.stream("Start", object{"process": object{"cmd": "cat", "args": []string{"/proc/self/status"}}}).finish().stdout
	contains(t, status, "Umask:\t0022\n")
	contains(t, status, "SigBlk:\t0000000000000000\n")
	// glibc's posix_spawn, which make uses, leaves its private signal 32 ignored, and Go may not touch that one.
	contains(t, strings.Replace(status, "SigIgn:\t000000008", "SigIgn:\t000000000", 1), "SigIgn:\t0000000000000000\n")
	equal(t, a.run(`ls /proc/$$/fd; true`), "0\n1\n2\n")
	equal(t, a.run(`echo "$`+agentVariable+`"`), "\n")
}

func TestUserCanReopenTheStandardStreams(t *testing.T) {
	a := startAgent(t)
	s := a.start(`head -n1 </dev/stdin >/dev/stdout; echo err >/dev/stderr`)
	s.send("stdin", "in\n")
	equal(t, s.finish(), outcome{stdout: "in\n", stderr: "err\n", end: success})
}

func TestProcessLimitGivesAClearErrorAndPasses(t *testing.T) {
	a := startAgent(t)
	a.run(`echo 'limited:x:4103:4103::/:/bin/sh' >>/etc/passwd`, as("root")...)
	hog := a.start(`sleep 100 & sleep 100 & echo ready; wait`, as("limited")...)
	hog.until("ready")
	// Root is exempt, so this binds only commands.
	must(t, unix.Prlimit(a.pid, unix.RLIMIT_NPROC, &unix.Rlimit{Cur: 1, Max: 1}, nil))
	attempt := func() rpcError {
		return a.stream("Start", object{"process": object{"cmd": "true"}}, as("limited")...).finish().err
	}
	equal(t, attempt().Code, "resource_exhausted")
	contains(t, attempt().Message, "limit of processes")
	hog.kill()
	a.eventually("commands start again", func() bool { return attempt() == rpcError{} })
}
