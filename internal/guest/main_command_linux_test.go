package guest_test

import (
	"bytes"
	"encoding/json"
	"net/http"
	"strings"
	"sync"
	"testing"

	"coppice.dev/coppice/internal/agentapi"
)

func (a *agent) startMain(argv ...string) int {
	return a.http("PUT", agentapi.CommandPath, bytes.NewReader(encode(agentapi.Command{Argv: argv}))).status
}

func (a *agent) awaitMain() (result agentapi.CommandResult) {
	a.Helper()
	response := a.open("GET", agentapi.CommandPath, nil)
	defer func() { _ = response.Body.Close() }()
	equal(a, response.StatusCode, http.StatusOK)
	must(a, json.NewDecoder(response.Body).Decode(&result))
	return result
}

func TestMainCommandStartsOnceHoweverOftenItIsAskedFor(t *testing.T) {
	a := startAgent(t)
	equal(t, a.http("GET", agentapi.CommandPath, nil).status, http.StatusNotFound)
	equal(t, a.startMain(), http.StatusBadRequest)
	a.http("PUT", agentapi.ConfigPath, bytes.NewReader(encode(agentapi.Config{Env: map[string]string{"WORD": "ran"}})))
	start := func() { a.startMain("sh", "-c", "echo $WORD as $USER | tee -a runs; exit 3") }
	var askers sync.WaitGroup
	for range 8 {
		askers.Go(start)
	}
	askers.Wait()
	for range 2 {
		result := a.awaitMain()
		equal(t, *result.ExitCode, 3)
		equal(t, string(result.Output), "ran as user\n")
		start()
	}
	equal(t, a.run("cat runs"), "ran as user\n")
}

func TestMainCommandKeepsItsLastWordsAfterAFloodOfOutput(t *testing.T) {
	a := startAgent(t)
	a.startMain("sh", "-c", "seq 300000; echo broken >&2")
	result := a.awaitMain()
	equal(t, len(result.Output), agentapi.MaxCommandOutputBytes)
	equal(t, strings.HasSuffix(string(result.Output), "\n300000\nbroken\n"), true)
}

func TestMainCommandEndsThoughABackgroundChildHoldsItsOutputAndWritesOn(t *testing.T) {
	a := startAgent(t)
	a.startMain("sh", "-c", "(until [ -e go ]; do sleep 0.05; done; seq 300000; touch wrote) & echo done")
	result := a.awaitMain()
	equal(t, *result.ExitCode, 0)
	equal(t, string(result.Output), "done\n")
	a.run("touch go")
	a.eventually("the child has written everything", func() bool { return a.exists("/home/user/wrote") })
}

func TestMainCommandWithoutAnExitCodeSaysWhy(t *testing.T) {
	for want, argv := range map[string][]string{"not in the command's PATH": {"no-such-program"}, "signal: killed": {"sh", "-c", "kill -9 $$"}} {
		t.Run(want, func(t *testing.T) {
			a := startAgent(t)
			equal(t, a.startMain(argv...), http.StatusNoContent)
			result := a.awaitMain()
			equal(t, result.ExitCode, nil)
			contains(t, result.Error, want)
		})
	}
}
