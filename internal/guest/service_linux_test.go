package guest_test

import (
	"bytes"
	"encoding/json"
	"net/http"
	"strings"
	"testing"

	"coppice.dev/coppice/internal/agentapi"
)

func (a *agent) bringUp(service agentapi.Service) (result agentapi.ServiceResult) {
	a.Helper()
	equal(a, a.http("PUT", agentapi.ServicePath, bytes.NewReader(encode(service))).status, http.StatusNoContent)
	must(a, json.Unmarshal([]byte(a.http("GET", agentapi.ServicePath, nil).body), &result))
	return result
}

func TestServiceStartsOnceWithItsOwnConfigAndLogsOn(t *testing.T) {
	a := startAgent(t)
	equal(t, a.http("GET", agentapi.ServicePath, nil).status, http.StatusNotFound)
	a.http("PUT", agentapi.ConfigPath, bytes.NewReader(encode(agentapi.Config{Env: map[string]string{"WORD": "sandbox"}})))
	service := agentapi.Service{
		Config: agentapi.Config{Env: map[string]string{"WORD": "template"}, User: "root", Workdir: "/mnt"},
		Start:  `until [ -e tried ]; do sleep 0.01; done; echo $WORD $USER >>up; until [ -e go ]; do sleep 0.01; done; seq 100000; echo later; sleep 100`,
		Ready:  `echo probing; test -s up || { touch tried; false; }`,
	}
	for range 2 {
		equal(t, a.bringUp(service).Error, "")
	}
	equal(t, a.contentOf("/mnt/up"), "template root\n")
	equal(t, strings.Contains(strings.Join(a.logs(), "\n"), "probing"), false)
	a.run("touch /mnt/go", as("root")...)
	a.eventually("the log has the later output", func() bool { return strings.Contains(strings.Join(a.logs(), "\n"), "stdout: later") })
}

func TestServiceMayLeaveADaemon(t *testing.T) {
	a := startAgent(t)
	equal(t, a.bringUp(agentapi.Service{Start: `(sleep 0.1; seq 100000; touch up; sleep 100) &`, Ready: "test -e up"}).Error, "")
}

func TestServiceFailsWithTheOutputOfItsStartAndStopsTrying(t *testing.T) {
	a := startAgent(t)
	result := a.bringUp(agentapi.Service{Start: `until [ -s pid ]; do sleep 0.01; done; sleep 100 & seq 9999; echo port taken >&2; exit 2`, Ready: "echo $$ >pid; sleep 100"})
	equal(t, result.Error, "the start command ended with exit status 2")
	equal(t, len(result.Output), agentapi.MaxCommandOutputBytes)
	contains(t, string(result.Output), "9999\nport taken\n")
	a.eventually("the ready command is gone", func() bool { return !a.alive(a.contentOf("/home/user/pid")) })
}

func TestServiceThatCannotRunFailsAtOnce(t *testing.T) {
	a := startAgent(t)
	contains(t, a.bringUp(agentapi.Service{Config: agentapi.Config{Workdir: "/absent"}, Ready: "true"}).Error, "does not exist")
}
