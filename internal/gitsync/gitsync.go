// Package gitsync keeps the objects of a GitSource's commit applied to its
// namespace. It is not offered to other programs.
//
// A source's status is its record of what it has applied, claims and may prune.
// All else is kept in memory, and fetched again after a restart.
package gitsync

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"strings"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "coppice.dev/coppice/apis/v1"
)

// downloads bounds the commits that are in memory at once.
const downloads = 2

// Uploads is the part of hostapi.Templates that keeps the files of copy steps.
type Uploads interface {
	HasUpload(ctx context.Context, namespace, key string) (bool, error)
	PutUpload(ctx context.Context, namespace, key string, tar io.Reader) error
}

// Options are what a Syncer is made of. All are required.
type Options struct {
	// Client writes to the store, and Store reads from the store itself.
	Client client.Client
	Store  client.Reader
	// Uploads takes the files of copy steps.
	Uploads Uploads
	// ClosedTo gives a namespace's gitfetch.Remote.Closed.
	ClosedTo func(namespace string) func(netip.Addr) string
	// Wake asks for a pass over a source whose fetch has ended.
	Wake func(types.NamespacedName)
}

// Syncer serves every GitSource. Passes over the sources of one namespace must take turns.
type Syncer struct {
	Options
	// life ends the fetches.
	life  context.Context
	slots chan struct{}

	mu        sync.Mutex
	followers map[types.NamespacedName]*follower
}

// New returns a Syncer that fetches until ctx ends.
func New(ctx context.Context, options Options) *Syncer {
	return &Syncer{Options: options, life: ctx, slots: make(chan struct{}, downloads), followers: map[types.NamespacedName]*follower{}}
}

// Problem is an expected reason why a source is not Ready.
type Problem struct {
	Reason, Message string
	// Stalled means that waiting will not help.
	Stalled bool
}

func (p *Problem) Error() string { return p.Message }

func stalled(reason, format string, args ...any) *Problem {
	return &Problem{Reason: reason, Message: fmt.Sprintf(format, args...), Stalled: true}
}

// Report is what a pass did, beside what it put in the status.
type Report struct {
	// Unheard means that no fetch has ended since the daemon started or the source was changed.
	Unheard bool
	// Restored and Pruned name objects, as Kind/name.
	Restored, Pruned []string
	// NextLook is when the repository is due. It is zero while a fetch is under way.
	NextLook time.Time
}

// Sync makes one pass, which waits for no server, and fills in the source's status but for its conditions.
// secretVersion changes whenever spec.secret's Secret does. An error that is no Problem is worth trying again.
func (s *Syncer) Sync(ctx context.Context, source *v1.GitSource, secretVersion string) (Report, error) {
	f, heard, nextLook := s.follow(source, secretVersion)
	p := &pass{Options: s.Options, source: source, settled: f.settled, report: Report{Unheard: heard == nil, NextLook: nextLook}}
	err := p.observe(ctx)
	if err != nil {
		return p.report, err
	}
	var problem error = &Problem{Reason: v1.ReasonFetching, Message: "the repository is being fetched"}
	var latest *revision
	if heard != nil {
		if latest, problem = heard.revision, heard.err; latest != nil {
			source.Status.FetchedCommit = latest.commit
			if err = p.converge(ctx, latest); err == nil {
				f.applied = latest
			} else if problem == nil {
				problem = err
			}
		}
	}
	// The last good commit stays in force while the latest is refused or cannot be had.
	if _, refused := errors.AsType[*Problem](err); (refused || latest == nil) && f.applied != nil && f.applied != latest {
		err = p.converge(ctx, f.applied)
	}
	unwell := p.summarize()
	if _, refused := errors.AsType[*Problem](err); err != nil && !refused {
		return p.report, err
	}
	if heard != nil {
		source.Status.SyncRequest = heard.request
	}
	if problem != nil {
		return p.report, problem
	}
	return p.report, unwell
}

// Watch fills in the health of a suspended source's objects, and changes none of them.
func (s *Syncer) Watch(ctx context.Context, source *v1.GitSource) error {
	// Once resumed, it must not go back to an old commit on its way to the latest.
	s.Forget(client.ObjectKeyFromObject(source))
	p := &pass{Options: s.Options, source: source}
	if err := p.observe(ctx); err != nil {
		return err
	}
	_ = p.summarize()
	return nil
}

func listed(names []string) string {
	const most = 5
	if len(names) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:most], ", "), len(names)-most)
	}
	return strings.Join(names, ", ")
}
