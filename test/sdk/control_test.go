package sdk_test

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "coppice.dev/coppice/apis/v1"
)

func TestEveryControlRouteNeedsTheAPIKey(t *testing.T) {
	s := newSandbox(t, v1.SandboxSpec{})
	for _, route := range []string{
		"POST /sandboxes", "POST /v2/sandboxes", "GET /sandboxes", "GET /v2/sandboxes", "GET /sandboxes/metrics?sandbox_ids=ID",
		"GET /sandboxes/ID", "DELETE /sandboxes/ID", "POST /sandboxes/ID/connect", "POST /v2/sandboxes/ID/connect",
		"POST /sandboxes/ID/timeout", "POST /sandboxes/ID/refreshes", "GET /sandboxes/ID/metrics", "GET /sandboxes/ID/logs",
		"GET /v2/sandboxes/ID/logs", "POST /sandboxes/ID/pause", "GET /templates",
		"POST /sandboxes/ID/resume", "POST /sandboxes/ID/snapshots", "POST /sandboxes/ID/fork", "POST /sandboxes/ID/restore",
		"PATCH /sandboxes/ID/limits", "GET /snapshots", "POST /snapshots/a/fork", "DELETE /templates/a", "GET /tags", "GET /unknown",
		"PUT /sandboxes/ID/network", "GET /sandboxes/ID/network/denials", "GET /sandboxes/ID/network/explain",
		"POST /sandboxes/ID/network/publish", "DELETE /sandboxes/ID/network/publish", "POST /sandboxes/ID/credential-proxy",
		"POST /templates", "POST /templates/build", "POST /v3/templates", "POST /v2/templates/a/builds/b", "GET /templates/a/files/b", "POST /templates/tags",
		"GET /templates/builds", "GET /templates/builds/a/logs", "GET /templates/builds/a/events", "GET /templates/uploads/a", "PUT /templates/uploads/a",
	} {
		for _, with := range []headers{nil, {"X-API-Key": daemon.APIKey + "0"}, {"X-API-Key": s.token}, {"X-Access-Token": s.token}} {
			refusal := send(t, http.StatusUnauthorized, strings.Replace(route, "ID", s.id, 1), `{"templateID":"base","timeout":0}`, with)
			wantMention(t, refusal.body, `"code":401`, "API key")
		}
	}
	send(t, http.StatusNoContent, "GET /health", "", s.envd())
}

func TestTheKeySeesOnlyItsOwnNamespace(t *testing.T) {
	must(t, daemon.Client.Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "tenant"}}))
	object := &v1.Sandbox{ObjectMeta: metav1.ObjectMeta{Namespace: "tenant"}}
	must(t, daemon.CreateSandbox(t.Context(), object))
	id := object.Status.SandboxID
	call(t, http.StatusNotFound, "DELETE /sandboxes/"+id, "")
	call(t, http.StatusNotFound, "POST /v2/sandboxes/"+id+"/connect", "")
	for _, route := range []string{"GET /sandboxes", "GET /v2/sandboxes", "GET /sandboxes/metrics?sandbox_ids=" + id} {
		if strings.Contains(call(t, http.StatusOK, route, "").body, id) {
			t.Errorf("%s shows it", route)
		}
	}
	must(t, daemon.DeleteSandbox(t.Context(), object))
}

func TestASandboxThatTheStoreCallsReadyIsFoundAtOnce(t *testing.T) {
	watch, err := daemon.Client.Watch(t.Context(), &v1.SandboxList{}, client.MatchingLabels{"test": "at-once"})
	must(t, err)
	defer watch.Stop()
	for round := range 30 {
		object := &v1.Sandbox{ObjectMeta: metav1.ObjectMeta{Namespace: "default", GenerateName: "test-", Labels: map[string]string{"test": "at-once"}}}
		must(t, daemon.Client.Create(t.Context(), object))
		var id string
		for event := range watch.ResultChan() {
			if seen := event.Object.(*v1.Sandbox); seen.UID == object.UID && seen.Status.Phase == v1.SandboxRunning {
				id = seen.Status.SandboxID
				break
			}
		}
		switch round % 3 {
		case 0:
			call(t, http.StatusOK, "GET /sandboxes/"+id, "")
		case 1:
			send(t, http.StatusNoContent, "GET /health", "", headers{"E2b-Sandbox-Id": id})
		default:
			wantMention(t, call(t, http.StatusOK, "GET /v2/sandboxes", "").body, id)
		}
		must(t, daemon.Client.Delete(t.Context(), object))
	}
}

func TestBadRequestsNameTheirCause(t *testing.T) {
	s := newSandbox(t, v1.SandboxSpec{})
	for _, bad := range [][3]string{
		{"POST /sandboxes", ``, "templateID is required"},
		{"POST /sandboxes", `{"templateID":`, "not valid JSON"},
		{"POST /sandboxes", `[]`, "expected an object"},
		{"POST /sandboxes", `{"templateID":"base","timeout":"5m"}`, "timeout: expected a whole number"},
		{"POST /sandboxes", `{"templateID":"base","timeout":9999999999}`, "timeout must be from 1"},
		{"POST /sandboxes", `{"templateID":"base","autoPause":"yes"}`, `"autoPause: expected true or false`},
		{"POST /sandboxes", `{"templateID":"base","network":{"denyout":["0.0.0.0/0"]}}`, "network.denyout"},
		{"POST /sandboxes", `{"templateID":"base","allowInternetAccess":false}`, "allow_internet_access"},
		{"POST /sandboxes/ID/timeout", `{}`, "timeout is required"},
		{"POST /sandboxes/ID/timeout", `{"timeout":-1}`, "timeout must be from 0"},
		{"GET /v2/sandboxes?limit=101", ``, "limit must be"},
		{"GET /v2/sandboxes?state=asleep", ``, "asleep"},
		{"GET /v2/sandboxes?nextToken=!", ``, "nextToken"},
		{"GET /v2/sandboxes?metadata=lonely", ``, "metadata filter"},
		{"GET /v2/sandboxes?metadata=a%3D%zz", ``, "query is malformed"},
		{"GET /sandboxes?metadata=a%3Db;c", ``, "query is malformed"},
		{"GET /v2/sandboxes?startedAfter=today", ``, "RFC 3339"},
		{"GET /sandboxes/ID/metrics?start=2&end=1", ``, "start must not be after end"},
		{"GET /v2/sandboxes/ID/logs?level=loud", ``, "level must be one of"},
	} {
		wantMention(t, call(t, http.StatusBadRequest, strings.Replace(bad[0], "ID", s.id, 1), bad[1]).body, `"code":400`, bad[2])
	}
}

func TestRefreshOnlyLengthensAndTimeoutZeroEnds(t *testing.T) {
	s := newSandbox(t, v1.SandboxSpec{Lifecycle: v1.Lifecycle{Timeout: &metav1.Duration{Duration: time.Hour}}})
	endAfter := func(body string) time.Duration {
		call(t, http.StatusNoContent, "POST /sandboxes/"+s.id+"/refreshes", body)
		must(t, daemon.Refresh(t.Context(), s.object))
		return s.object.Spec.Lifecycle.Timeout.Duration
	}
	if kept, longer := endAfter(""), endAfter(`{"duration":7200}`); kept != time.Hour || longer < 2*time.Hour {
		t.Errorf("the timeout became %v and then %v", kept, longer)
	}
	call(t, http.StatusNoContent, "POST /sandboxes/"+s.id+"/timeout", `{"timeout":0}`)
	call(t, http.StatusNotFound, "POST /sandboxes/"+s.id+"/connect", `{"timeout":60}`)
	wantMention(t, send(t, http.StatusBadGateway, "GET /health", "", s.envd()).body, "was not found", s.id)
}

func TestLogsShowCommandsInBothRouteVersions(t *testing.T) {
	type entry struct {
		Timestamp            time.Time
		Level, Message, Line string
	}
	s := newSandbox(t, v1.SandboxSpec{})
	_, err := daemon.Shell(t.Context(), s.object, "echo $((6 * 7))-first; sleep 0.01; echo $((6 * 7))-second; exit 3")
	must(t, err)
	route := "/sandboxes/" + s.id + "/logs"
	logs := func(query string) []entry {
		return decode[struct{ Logs []entry }](t, call(t, http.StatusOK, "GET /v2"+route+"?"+query, "")).Logs
	}
	found := logs("search=42-")
	if len(found) != 2 {
		t.Fatalf("the search found %v", found)
	}
	first, second := found[0].Timestamp.UnixMilli(), found[1].Timestamp.UnixMilli()
	for query, want := range map[string][]string{
		"search=42-":                             {"42-first", "42-second"},
		"search=42-&direction=backward&limit=1":  {"42-second"},
		"level=warn":                             {"ended: exit status 3"},
		fmt.Sprint("search=42-&cursor=", second): {"42-second"},
		fmt.Sprint("search=42-&direction=backward&cursor=", first): {"42-first"},
	} {
		if got := logs(query); !slices.EqualFunc(got, want, func(e entry, message string) bool { return e.Message == message }) {
			t.Errorf("%s gave %v, want %q", query, got, want)
		}
	}
	old := call(t, http.StatusOK, fmt.Sprint("GET ", route, "?limit=1&start=", second), "")
	both := decode[struct{ Logs, LogEntries []fields }](t, old)
	if len(both.Logs) != 1 || len(both.LogEntries) != 1 {
		t.Fatal(old.body)
	}
	wantFields(t, both.Logs[0], "timestamp line")
	wantFields(t, both.LogEntries[0], "timestamp level message fields")
	wantMention(t, both.Logs[0]["line"].(string), "42-second")
}
