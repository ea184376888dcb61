package templates_test

import (
	"bufio"
	"encoding/json"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"

	"coppice.dev/coppice/test/harness"
)

type event struct{ id, name, data string }

// follow reads a build's events after the given one, until the stream ends or enough holds.
func follow(t *testing.T, build job, after string, enough func(event) bool) (events []event) {
	t.Helper()
	response := send(t, http.StatusOK, http.MethodGet, daemon.URL+"/templates/builds/"+build.ID+"/events", nil,
		http.Header{"X-Api-Key": {daemon.APIKey}, "Last-Event-Id": {after}})
	wantMention(t, response.Header.Get("Content-Type"), "text/event-stream")
	var next event
	lines := bufio.NewScanner(response.Body)
	for lines.Scan() {
		switch field, value, _ := strings.Cut(lines.Text(), ": "); field {
		case "id":
			next.id = value
		case "event":
			next.name = value
		case "data":
			next.data = value
			if events = append(events, next); enough != nil && enough(next) {
				return events
			}
		}
	}
	harness.Must(t, lines.Err())
	return events
}

func TestEventsArriveWhileABuildRunsAndResumeWithoutAGap(t *testing.T) {
	t.Parallel()
	var started job
	call(t, http.StatusAccepted, "POST /templates/build", `{"name":"followed","steps":[{"run":"seq 3; echo 'event: end'; echo the-$((6*7)); sleep 900"}]}`, &started)
	events := follow(t, started, "", func(e event) bool { return strings.Contains(e.data, `"message":"2"`) })
	events = append(events, follow(t, started, events[len(events)-1].id, func(e event) bool { return strings.Contains(e.data, "the-42") })...)
	wantMention(t, call(t, http.StatusOK, "GET /templates/builds/"+started.ID, ""), `"status":"building"`)

	newer := build(t, `{"name":"followed"}`)
	events = append(events, follow(t, started, events[len(events)-1].id, nil)...)
	last := events[len(events)-1]
	wantMention(t, last.name+" "+last.data, "end {", `"status":"error"`, "superseded")
	var streamed []entry
	for i, e := range events[:len(events)-1] {
		var line entry
		harness.Must(t, json.Unmarshal([]byte(e.data), &line))
		if streamed = append(streamed, line); e.name != "log" || e.id != strconv.Itoa(i+1) {
			t.Errorf("event %d is %+v", i+1, e)
		}
	}
	if retained := finished(t, started); !slices.Equal(streamed, retained.Entries) {
		t.Errorf("the stream had %v, and the log has %v", streamed, retained.Entries)
	}
	send(t, http.StatusNoContent, http.MethodGet, daemon.URL+"/templates/builds/"+started.ID+"/events", nil, http.Header{"X-Api-Key": {daemon.APIKey}, "Last-Event-Id": {last.id}})

	var page job
	if call(t, http.StatusOK, "GET /templates/builds/"+started.ID+"/logs?offset=1&limit=2&wait=true", "", &page); !slices.Equal(page.Entries, streamed[1:3]) || page.NextOffset != 3 {
		t.Errorf("the page is %+v", page)
	}
	var builds []job
	if call(t, http.StatusOK, "GET /templates/builds?template=followed", "", &builds); len(builds) != 2 || builds[0].ID != newer.ID || builds[1].ID != started.ID {
		t.Errorf("the builds are %+v", builds)
	}
}
