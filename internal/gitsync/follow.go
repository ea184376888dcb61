package gitsync

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "coppice.dev/coppice/apis/v1"
	"coppice.dev/coppice/internal/gitfetch"
	"coppice.dev/coppice/internal/manifests"
)

const (
	defaultInterval = time.Minute
	readTimeout     = 5 * time.Minute
	// maxDoublings has a failing repository tried after 2 s, 4 s and so on to about 4 minutes, unless the interval is shorter.
	maxDoublings = 8
)

// origin is all that a fetch depends on.
type origin struct {
	namespace, url, ref, path, secret, secretVersion string
}

// follower is what is remembered of one source.
type follower struct {
	uid types.UID
	// applied and settled belong to the source's passes.
	applied *revision
	settled map[objectKey]string

	// The Syncer's mutex guards the rest.
	origin origin
	// cancel is nil unless a fetch is under way.
	cancel context.CancelFunc
	heard  *answer
}

// answer is the outcome of a fetch. After a failure it has the revision of the one before.
type answer struct {
	revision *revision
	err      error
	// request is the annotation's value when the fetch began.
	request  string
	at       time.Time
	failures int
}

// follow starts a fetch if one is due, and returns the last one's answer.
func (s *Syncer) follow(source *v1.GitSource, secretVersion string) (_ *follower, _ *answer, nextLook time.Time) {
	key, spec, request := client.ObjectKeyFromObject(source), source.Spec, source.Annotations[v1.SyncRequestAnnotation]
	s.mu.Lock()
	defer s.mu.Unlock()
	f := s.followers[key]
	if f == nil || f.uid != source.UID {
		f.reset()
		f = &follower{uid: source.UID, settled: map[objectKey]string{}}
		s.followers[key] = f
	}
	if from := (origin{source.Namespace, spec.URL, spec.Ref, spec.Path, spec.Secret, secretVersion}); from != f.origin {
		f.reset()
		f.origin = from
	}
	if f.cancel != nil {
		return f, f.heard, time.Time{}
	}
	if f.heard != nil && f.heard.request == request {
		if nextLook = f.heard.nextLook(spec); time.Now().Before(nextLook) {
			return f, f.heard, nextLook
		}
	}
	ctx, cancel := context.WithCancel(s.life)
	f.cancel = cancel
	go func(from origin, last answer) {
		defer cancel()
		heard := &answer{request: request}
		if heard.revision, heard.err = s.fetch(ctx, from, last.revision); heard.err != nil {
			heard.revision, heard.failures = last.revision, last.failures+1
		}
		s.mu.Lock()
		if heard.at = time.Now(); ctx.Err() == nil {
			f.cancel, f.heard = nil, heard
		}
		s.mu.Unlock()
		s.Wake(key)
	}(f.origin, *cmp.Or(f.heard, &answer{}))
	return f, f.heard, time.Time{}
}

func (a *answer) nextLook(spec v1.GitSourceSpec) time.Time {
	interval := defaultInterval
	if spec.Interval != nil {
		interval = spec.Interval.Duration
	}
	if a.failures > 0 {
		interval = min(interval, time.Second<<min(a.failures, maxDoublings))
	}
	return a.at.Add(interval)
}

// reset ends a fetch under way, and forgets what was heard.
func (f *follower) reset() {
	if f == nil {
		return
	}
	if f.cancel != nil {
		f.cancel()
	}
	f.cancel, f.heard = nil, nil
}

// Forget drops all that is remembered of a source, and ends its fetch.
func (s *Syncer) Forget(key types.NamespacedName) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.followers[key].reset()
	delete(s.followers, key)
}

// fetch returns known, which may be nil, if that is still current.
func (s *Syncer) fetch(ctx context.Context, from origin, known *revision) (*revision, error) {
	credentials, err := s.credentials(ctx, from)
	if err != nil {
		return nil, err
	}
	latest, err := s.download(ctx, from, credentials, known)
	if err != nil {
		return nil, &Problem{Reason: v1.ReasonFetchFailed, Message: err.Error()}
	}
	return latest, nil
}

func (s *Syncer) credentials(ctx context.Context, from origin) (gitfetch.Credentials, error) {
	if from.secret == "" {
		return nil, nil
	}
	var secret corev1.Secret
	err := s.Store.Get(ctx, types.NamespacedName{Namespace: from.namespace, Name: from.secret}, &secret)
	if apierrors.IsNotFound(err) || err == nil && len(secret.Data) == 0 {
		return nil, &Problem{Reason: v1.ReasonSecretNotFound, Message: fmt.Sprintf("the Secret %s is missing or empty: create it in this namespace", from.secret)}
	}
	return secret.Data, err
}

func (s *Syncer) download(ctx context.Context, from origin, credentials gitfetch.Credentials, known *revision) (*revision, error) {
	remote, badURL := gitfetch.ParseRemote(from.url)
	folder, badPath := gitfetch.Folder(from.path)
	if err := errors.Join(badURL, badPath); err != nil {
		return nil, err
	}
	remote.Closed = s.ClosedTo(from.namespace)
	hash, err := remote.Resolve(ctx, credentials, from.ref)
	if err != nil || known != nil && known.commit == hash && s.holdsUploads(ctx, from.namespace, known) {
		return known, err
	}
	select {
	case s.slots <- struct{}{}:
		defer func() { <-s.slots }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	commit, err := remote.Fetch(ctx, credentials, from.ref)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	latest := &revision{commit: commit.Hash}
	objects, err := manifests.Read(ctx, commit.Files, folder, func(ctx context.Context, key string, tar io.Reader) error {
		if held, err := s.Uploads.HasUpload(ctx, from.namespace, key); held || err != nil {
			return err
		}
		return s.Uploads.PutUpload(ctx, from.namespace, key, tar)
	})
	if err == nil {
		latest.objects, err = declare(objects, from.namespace)
	}
	if mistake, isMistake := errors.AsType[*manifests.Error](err); isMistake {
		latest.mistake, err = mistake, nil
	}
	return latest, err
}

// holdsUploads also keeps the files of a commit that waits, which no Template names yet, from being collected.
func (s *Syncer) holdsUploads(ctx context.Context, namespace string, known *revision) bool {
	for _, object := range known.objects {
		for _, key := range object.Uploads {
			if held, _ := s.Uploads.HasUpload(ctx, namespace, key); !held {
				return false
			}
		}
	}
	return true
}
