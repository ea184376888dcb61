package faults

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "coppice.dev/coppice/apis/v1"
	"coppice.dev/coppice/test/harness"
)

func TestOnlyForksThatNoClientWasToldOfDieWithTheDaemon(t *testing.T) {
	d := harness.New(t, harness.Options{})
	route := "/sandboxes/" + d.NewSandbox(t, v1.SandboxSpec{}).Status.SandboxID + "/fork"
	awaitCounts := func(told, untold int) {
		t.Helper()
		harness.Eventually(t, func() error {
			var list v1.SandboxList
			harness.Must(t, d.Client.List(t.Context(), &list))
			counts := map[string]int{}
			for _, sandbox := range list.Items {
				if len(sandbox.Spec.Tags) > 0 && sandbox.Status.StartedAt != nil {
					counts[sandbox.Spec.Tags[0]]++
				}
			}
			if counts["told"] != told || counts["untold"] != untold {
				return fmt.Errorf("the forks are %v", counts)
			}
			return nil
		})
	}
	d.MustCall(t, "POST", route, `{"count":2,"tags":["told"]}`, http.StatusCreated)
	unanswered := make(chan error)
	go func() {
		_, _, err := d.Call(t.Context(), "POST", route, `{"count":3,"tags":["untold"],"autoPause":true,"readinessProbe":{"port":9,"timeout":600}}`)
		unanswered <- err
	}()
	gated := &v1.Template{Spec: v1.TemplateSpec{
		Source:         v1.TemplateSource{Template: "base"},
		ReadinessProbe: &v1.Probe{TCP: &v1.TCPProbe{Port: 9}, Timeout: &metav1.Duration{Duration: time.Hour}},
	}}
	d.Create(t, gated)
	go func() {
		_, _, err := d.Call(t.Context(), "POST", "/sandboxes", fmt.Sprintf(`{"templateID":%q,"tags":["untold"],"autoPause":true}`, gated.Name))
		unanswered <- err
	}()
	awaitCounts(2, 4)
	d.Kill9()
	if first, second := <-unanswered, <-unanswered; first == nil || second == nil {
		t.Fatal("a request was answered before its probes passed")
	}
	harness.Must(t, d.Restart(t.Context()))
	awaitCounts(2, 0)
}

func TestOneRequestStartsFiveHundredForks(t *testing.T) {
	d := harness.New(t, harness.Options{Flags: []string{"--memory-overcommit", "100"}})
	route := "/sandboxes/" + d.NewSandbox(t, v1.SandboxSpec{}).Status.SandboxID + "/fork"
	var entries []struct {
		Sandbox struct{ SandboxID string }
		Error   *struct{ Message string }
	}
	d.MustCall(t, "POST", route, `{"count":500,"memoryMB":64,"timeout":3600}`, http.StatusCreated, &entries)
	ids := map[string]bool{}
	for i, entry := range entries {
		if entry.Error != nil {
			t.Fatalf("fork %d: %s", i, entry.Error.Message)
		}
		ids[entry.Sandbox.SandboxID] = true
	}
	if len(ids) != 500 {
		t.Errorf("there are %d forks", len(ids))
	}
}
