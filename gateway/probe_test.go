package gateway

import (
	"encoding/json"
	"strings"
	"testing"
)

func TestProbesAreTakenInEveryUsualFormAndMistakesAreNamed(t *testing.T) {
	const tcp, http, command = `{"tcp":{"port":80}}`, `{"http":{"port":80,"path":"/up"}}`, `{"command":["test","-e","a"]}`
	for asked, want := range map[string]string{
		tcp: tcp, `{"tcpSocket":{"port":80}}`: tcp, `{"type":"TCP","port":80}`: tcp, `{"port":80,"command":null}`: tcp,
		http: http, `{"httpGet":{"port":80,"path":"/up"}}`: http, `{"type":"http","port":80,"path":"/up"}`: http, `{"port":80,"path":"/up"}`: http,
		command: command, `{"exec":{"command":["test","-e","a"]}}`: command, `{"type":"exec","command":["test","-e","a"]}`: command,
		`{"command":"test -e a"}`:        `{"command":["/bin/sh","-c","test -e a"]}`,
		`{"port":80,"timeout":90}`:       `{"tcp":{"port":80},"timeout":"1m30s"}`,
		`{"port":80,"timeoutSeconds":5}`: `{"tcp":{"port":80},"timeout":"5s"}`,

		`{}`:                                   "exactly one",
		`{"port":80,"command":"true"}`:         "exactly one",
		`{"type":"grpc","port":80}`:            `not "grpc"`,
		`{"type":"tcp","port":80,"path":"/"}`:  "has no path",
		`{"tcp":{"port":65536}}`:               "from 1 to 65535",
		`{"port":"80"}`:                        "readinessProbe.port: expected a whole number",
		`{"httpGet":{"port":80,"host":"a"}}`:   `unknown field "host"`,
		`{"exec":{}}`:                          "command is empty",
		`{"port":80,"timeout":"a while"}`:      "readinessProbe.timeout",
		`{"port":80,"initialDelaySeconds":10}`: `unknown field "initialDelaySeconds"`,
	} {
		probe, refusal := sandboxOptions{ReadinessProbe: json.RawMessage(asked)}.probe()
		got, _ := json.Marshal(probe)
		if refusal != nil {
			got = []byte(refusal.Message)
		}
		if accepted := want[0] == '{'; accepted && string(got) != want || !accepted && (refusal == nil || !strings.Contains(string(got), want)) {
			t.Errorf("%s gave %s, want %s", asked, got, want)
		}
	}
}
