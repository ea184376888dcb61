package sdk_test

// The Python SDK is not run. These tests hold the gateway to the ways in which it is known to differ from the JS one.

import (
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	v1 "coppice.dev/coppice/apis/v1"
	"coppice.dev/coppice/test/harness"
)

type fields = map[string]any

const (
	handleFields = "sandboxID templateID clientID envdVersion"
	listedFields = handleFields + " startedAt endAt cpuCount memoryMB diskSizeMB state"
	metricFields = "timestamp timestampUnix cpuCount cpuUsedPct memUsed memTotal memCache diskUsed diskTotal"
)

// wantFields also checks that times parse, within Python's years.
func wantFields(t *testing.T, object fields, names string) {
	t.Helper()
	for name := range strings.FieldsSeq(names) {
		if object[name] == nil {
			t.Errorf("%s is missing from %v", name, object)
		} else if name == "timestamp" || strings.HasSuffix(name, "At") {
			_, err := time.Parse(time.RFC3339, fmt.Sprint(object[name]))
			must(t, err)
		}
	}
}

func TestExplicitNullsMeanAbsent(t *testing.T) {
	const body = `{"templateID":"base","timeout":null,"metadata":null,"envVars":null,"secure":null,"allow_internet_access":null,
		"network":null,"autoPause":null,"autoPauseMemory":null,"autoResume":null,"volumeMounts":null,"mcp":null,"iam":null,"newer":1}`
	for version, life := range map[string]time.Duration{"": 15 * time.Second, "/v2": 5 * time.Minute} {
		created := decode[fields](t, call(t, http.StatusCreated, "POST "+version+"/sandboxes", body))
		wantFields(t, created, handleFields+" domain envdAccessToken")
		s := sandbox{id: created["sandboxID"].(string), token: created["envdAccessToken"].(string)}
		details := decode[struct {
			StartedAt, EndAt    time.Time
			AllowInternetAccess bool
		}](t, call(t, http.StatusOK, "GET /sandboxes/"+s.id, ""))
		if details.EndAt.Sub(details.StartedAt) != life || !details.AllowInternetAccess {
			t.Errorf("POST %s/sandboxes made %+v", version, details)
		}
		connected := call(t, http.StatusOK, "POST "+version+"/sandboxes/"+s.id+"/connect", `{"timeout":null,"memory":null}`)
		wantFields(t, decode[fields](t, connected), handleFields+" domain envdAccessToken")
		send(t, http.StatusOK, "POST /filesystem.Filesystem/ListDir", `{"path":"/","depth":null}`, s.envd())
		call(t, http.StatusNoContent, "DELETE /sandboxes/"+s.id, "")
	}
}

func TestNestedNullsAndChunkedBodiesAreAccepted(t *testing.T) {
	const body = `{"templateID":"base","network":{"allowOut":null,"denyOut":null,"allowPublicTraffic":null,"maskRequestHost":null},
		"autoResume":{"enabled":null},"iam":{"tokens":null}}`
	response := open(t, "POST /sandboxes", io.MultiReader(strings.NewReader(body)), headers{"X-API-Key": daemon.APIKey})
	must(t, response.Body.Close())
	if response.StatusCode != http.StatusCreated {
		t.Fatal(response.Status)
	}
}

func TestRepliesHoldEveryFieldThatPythonRequires(t *testing.T) {
	s := newSandbox(t, v1.SandboxSpec{Metadata: map[string]string{"test": "required"}})
	wantFields(t, decode[fields](t, call(t, http.StatusOK, "GET /sandboxes/"+s.id, "")), listedFields+" sandboxIP")
	for route, names := range map[string]string{
		"GET /sandboxes?metadata=test%3Drequired":    listedFields,
		"GET /v2/sandboxes?metadata=test%3Drequired": listedFields,
		"GET /sandboxes/" + s.id + "/metrics":        metricFields,
	} {
		items := decode[[]fields](t, call(t, http.StatusOK, route, ""))
		if len(items) == 0 {
			t.Fatalf("%s is empty", route)
		}
		wantFields(t, items[0], names)
	}
	latest := decode[struct{ Sandboxes map[string]fields }](t, call(t, http.StatusOK, "GET /sandboxes/metrics?sandbox_ids=gone,"+s.id, ""))
	wantFields(t, latest.Sandboxes[s.id], metricFields)
	wantFields(t, decode[fields](t, call(t, http.StatusNotFound, "GET /sandboxes/gone", "")), "code message")
	for _, route := range []string{"GET /v2/sandboxes?state=paused", "GET /sandboxes?metadata=a%3Db", "GET /sandboxes/" + s.id + "/metrics?end=1"} {
		if got := call(t, http.StatusOK, route, "").body; got != "[]" {
			t.Errorf("%s gave %s, not an empty array", route, got)
		}
	}
}

func TestPollingWatcherFollowsNewSubdirectories(t *testing.T) {
	s := newSandbox(t, v1.SandboxSpec{})
	rpc := func(status int, method, body string) reply {
		return send(t, status, "POST /filesystem.Filesystem/"+method, body, s.envd(headers{"Connect-Protocol-Version": "1"}))
	}
	watcher := rpc(http.StatusOK, "CreateWatcher", `{"path":"/tmp","recursive":true,"includeEntry":null}`).body
	daemon.MustShell(t, s.object, "mkdir -p /tmp/a/b && touch /tmp/a/b/c")
	var created []string
	harness.Eventually(t, func() error {
		for _, event := range decode[struct{ Events []fields }](t, rpc(http.StatusOK, "GetWatcherEvents", watcher)).Events {
			if event["type"] == "EVENT_TYPE_CREATE" {
				created = append(created, event["name"].(string))
			}
		}
		if !slices.Equal(created, []string{"a", "a/b", "a/b/c"}) {
			return fmt.Errorf("created: %v", created)
		}
		return nil
	})
	rpc(http.StatusOK, "RemoveWatcher", watcher)
	wantMention(t, rpc(http.StatusNotFound, "GetWatcherEvents", watcher).body, `"not_found"`)
}
