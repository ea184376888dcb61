package gitsync

import (
	"fmt"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	v1 "coppice.dev/coppice/apis/v1"
)

// summarize puts the records in the status with their health, and returns a Problem if any is unwell.
func (p *pass) summarize() error {
	status := &p.source.Status
	status.Objects = nil
	named := map[v1.Health][]string{}
	for _, key := range p.sortedKeys() {
		record := p.records[key]
		if record.Health != v1.HealthKept {
			record.Health, record.Message = p.healthOf(key)
			// A thousand records have to fit in one request to the store.
			record.Message = fmt.Sprintf("%.300s", record.Message)
		}
		status.Objects, named[record.Health] = append(status.Objects, record), append(named[record.Health], key.String())
	}
	status.Healthy = fmt.Sprintf("%d/%d", len(named[v1.HealthReady])+len(named[v1.HealthResting]), len(status.Objects)-len(named[v1.HealthKept]))
	if names := named[v1.HealthStalled]; len(names) > 0 {
		return stalled(v1.ReasonObjectsStalled, "commit %.12s is applied, and these are stalled: %s; status.objects says why", status.Commit, listed(names))
	}
	if names := named[v1.HealthPending]; len(names) > 0 {
		return &Problem{Reason: v1.ReasonObjectsPending, Message: fmt.Sprintf("commit %.12s is applied, and waits for %s", status.Commit, listed(names))}
	}
	return nil
}

func (p *pass) healthOf(key objectKey) (v1.Health, string) {
	live := p.live[key]
	switch gone := live == nil || live.GetDeletionTimestamp() != nil; {
	case p.stuck[key] != "":
		return v1.HealthStalled, p.stuck[key]
	case gone && expired(p.records[key]):
		return v1.HealthResting, "its timeout deleted it: change its manifest to run it again"
	case gone:
		return v1.HealthPending, "it was deleted, and has yet to be made again"
	case key.kind == "Secret", live.GetUID() == p.source.UID:
		// A source that declares itself must not wait for itself.
		return v1.HealthReady, ""
	}
	var status struct {
		Conditions []metav1.Condition `json:"conditions"`
	}
	if fields, written := live.Object["status"].(map[string]any); written {
		// The store has checked their shape.
		_ = runtime.DefaultUnstructuredConverter.FromUnstructured(fields, &status)
	}
	ready := meta.FindStatusCondition(status.Conditions, v1.ConditionReady)
	stuck := meta.FindStatusCondition(status.Conditions, v1.ConditionStalled)
	busy := meta.FindStatusCondition(status.Conditions, v1.ConditionReconciling)
	explain := func(condition *metav1.Condition) string { return condition.Reason + ": " + condition.Message }
	switch {
	case ready == nil || ready.ObservedGeneration != live.GetGeneration():
		return v1.HealthPending, "its controller has yet to act"
	case stuck != nil && stuck.Reason == v1.ReasonExpired:
		return v1.HealthResting, explain(stuck)
	case stuck != nil:
		return v1.HealthStalled, explain(stuck)
	case busy != nil:
		return v1.HealthPending, explain(busy)
	case ready.Status != metav1.ConditionTrue:
		return v1.HealthResting, explain(ready)
	}
	return v1.HealthReady, ""
}
