package gitsync

import (
	"context"
	"fmt"
	"slices"

	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "coppice.dev/coppice/apis/v1"
	"coppice.dev/coppice/internal/manifests"
)

// leaver is a recorded object that the commit does not declare. With no field but key, only its record goes.
type leaver struct {
	key   objectKey
	prune bool
	// keptFor is why it stays.
	keptFor string
}

func (p *pass) leavers(to *revision, claims map[objectKey]string) (leavers []leaver, err error) {
	wanted, staying := map[objectKey]bool{}, false
	for _, object := range to.objects {
		wanted[object.key] = true
	}
	var pruned []string
	for _, key := range slices.Backward(p.sortedKeys()) {
		record, live, spec, next := p.records[key], p.live[key], p.source.Spec, leaver{key: key}
		switch {
		case wanted[key]:
			staying = staying || key.kind != "GitSource" || key.name != p.source.Name
			continue
		case live == nil || live.GetUID() != record.UID || live.GetDeletionTimestamp() != nil:
		case claims[key] != "" || record.Health == v1.HealthKept && live.GetLabels()[v1.GitSourceLabel] != p.source.Name:
		case record.Adopted:
			next.keptFor = "this source did not make it, so delete it by hand"
		case !spec.Prune:
			next.keptFor = "set spec.prune, or delete it by hand"
		case (key.kind == "Volume" || key.kind == "Snapshot") && !spec.PruneData:
			next.keptFor = "it holds files, so set spec.pruneData, or delete it by hand"
		default:
			next.prune, pruned = true, append(pruned, key.String())
		}
		leavers = append(leavers, next)
	}
	if len(pruned) > 0 && !staying && !p.source.Spec.AllowPruneAll {
		return nil, notApplied(to, v1.ReasonPruneRefused, fmt.Errorf(
			"it declares none of this source's objects, and would prune %s: check spec.path, or set spec.allowPruneAll", listed(pruned)))
	}
	return leavers, nil
}

func (p *pass) letGo(ctx context.Context, next leaver) error {
	record := p.records[next.key]
	if next.prune {
		if err := p.Client.Delete(ctx, p.live[next.key], client.Preconditions{UID: &record.UID}); client.IgnoreNotFound(err) != nil {
			return err
		}
		p.report.Pruned = append(p.report.Pruned, next.key.String())
	}
	delete(p.settled, next.key)
	delete(p.records, next.key)
	// Past this many, records are dropped so that the status fits in the store. Their objects stay.
	if next.keptFor != "" && len(p.records) < 2*manifests.MaxObjects {
		p.records[next.key] = v1.SyncedObject{
			Kind: record.Kind, Name: record.Name, UID: record.UID, Adopted: record.Adopted,
			Health: v1.HealthKept, Message: "it is no longer declared: " + next.keptFor,
		}
	}
	return nil
}
