package gitfetch

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"strings"
	"time"

	"github.com/go-git/go-git/v5/plumbing"
	"github.com/go-git/go-git/v5/plumbing/protocol/packp"
	"github.com/go-git/go-git/v5/plumbing/protocol/packp/capability"
	"github.com/go-git/go-git/v5/plumbing/protocol/packp/sideband"
	"github.com/go-git/go-git/v5/plumbing/transport"
)

const (
	listTimeout  = 30 * time.Second
	maxListBytes = 16 << 20
	fetchTimeout = 2 * time.Minute
	maxPackBytes = 64 << 20
)

// Commit is one commit's files. Their links lead nowhere outside it.
type Commit struct {
	Hash  string
	Files fs.FS
}

type session interface {
	AdvertisedReferencesContext(context.Context) (*packp.AdvRefs, error)
	UploadPack(context.Context, *packp.UploadPackRequest) (*packp.UploadPackResponse, error)
	Close() error
}

// target is what a ref leads to. The two differ for an annotated tag.
type target struct{ object, commit plumbing.Hash }

// Resolve returns the hash of the commit that a ref names, and downloads no files.
func (r Remote) Resolve(ctx context.Context, credentials Credentials, ref string) (hash string, err error) {
	err = r.exchange(ctx, credentials, listTimeout, maxListBytes, func(_ context.Context, _ session, refs *packp.AdvRefs) error {
		found, err := find(refs, ref)
		hash = found.commit.String()
		return err
	})
	return hash, err
}

// Fetch downloads the commit that a ref names now, without its history.
func (r Remote) Fetch(ctx context.Context, credentials Credentials, ref string) (Commit, error) {
	var found target
	var pack []byte
	err := r.exchange(ctx, credentials, fetchTimeout, maxPackBytes, func(ctx context.Context, server session, refs *packp.AdvRefs) (err error) {
		if found, err = find(refs, ref); err != nil {
			return err
		}
		if pack, err = download(ctx, server, refs.Capabilities, found.object); err != nil {
			return fmt.Errorf("the server did not hand out %s (%w): check spec.ref, and the server's log", found.commit, err)
		}
		return nil
	})
	if err != nil {
		return Commit{}, err
	}
	files, err := unpack(pack, found.commit)
	return Commit{Hash: found.commit.String(), Files: files}, credentials.redact(err)
}

func (r Remote) exchange(ctx context.Context, credentials Credentials, patience time.Duration, limit int64,
	use func(context.Context, session, *packp.AdvRefs) error,
) error {
	ctx, stop := context.WithTimeoutCause(ctx, patience, fmt.Errorf("%s did not finish within %v: check the server", r.url.Host, patience))
	defer stop()
	over := &line{limit: limit, closed: r.Closed}
	over.ctx, over.cut = context.WithCancelCause(ctx)
	defer over.cut(nil)

	open := r.openHTTP
	if r.url.Scheme == "ssh" {
		open = r.openSSH
	}
	server, err := open(over, credentials)
	if err == nil {
		defer func() { _ = server.Close() }()
		var refs *packp.AdvRefs
		if refs, err = server.AdvertisedReferencesContext(over.ctx); err == nil {
			err = use(over.ctx, server, refs)
		} else {
			err = explainListing(err)
		}
	}
	if err != nil && over.ctx.Err() != nil {
		err = context.Cause(over.ctx)
	}
	return credentials.redact(err)
}

func explainListing(err error) error {
	switch {
	case errors.Is(err, transport.ErrAuthenticationRequired), errors.Is(err, transport.ErrAuthorizationFailed):
		return fmt.Errorf("the server refuses access: name a Secret in spec.secret whose %s may read the repository", tokenKey)
	case errors.Is(err, transport.ErrRepositoryNotFound):
		return fmt.Errorf("the server has no such repository, or hides it: check spec.url, and what the Secret's %s may read", tokenKey)
	case errors.Is(err, transport.ErrEmptyRemoteRepository):
		return errors.New("the repository is empty: push a commit")
	}
	return fmt.Errorf("listing the repository's branches: %w", err)
}

func find(refs *packp.AdvRefs, ref string) (target, error) {
	switch ref = strings.TrimSpace(ref); {
	case plumbing.IsHash(ref):
		return target{plumbing.NewHash(ref), plumbing.NewHash(ref)}, nil
	case ref != "" && ref != "HEAD":
	case refs.Head == nil:
		return target{}, errors.New("the repository has no default branch: name one in spec.ref")
	default:
		return target{*refs.Head, *refs.Head}, nil
	}
	var matches []target
	for _, name := range []string{ref, "refs/heads/" + ref, "refs/tags/" + ref} {
		object, listed := refs.References[name]
		if commit, isTag := refs.Peeled[name]; isTag {
			matches = append(matches, target{object, commit})
		} else if listed {
			matches = append(matches, target{object, object})
		}
	}
	switch len(matches) {
	case 0:
		return target{}, fmt.Errorf("the repository has no branch or tag %q: correct spec.ref, which takes a commit only by its whole hash", ref)
	case 1:
		return matches[0], nil
	}
	return target{}, fmt.Errorf("%[1]q is both a branch and a tag: write refs/heads/%[1]s or refs/tags/%[1]s", ref)
}

func download(ctx context.Context, server session, offered *capability.List, want plumbing.Hash) ([]byte, error) {
	request := packp.NewUploadPackRequestFromCapabilities(offered)
	request.Wants = []plumbing.Hash{want}
	for _, wish := range []capability.Capability{capability.Shallow, capability.NoProgress} {
		if offered.Supports(wish) {
			if err := request.Capabilities.Set(wish); err != nil {
				return nil, err
			}
		}
	}
	if offered.Supports(capability.Shallow) {
		request.Depth = packp.DepthCommits(1)
	}
	response, err := server.UploadPack(ctx, request)
	if err != nil {
		return nil, err
	}
	defer func() { _ = response.Close() }()
	switch {
	case request.Capabilities.Supports(capability.Sideband64k):
		return io.ReadAll(sideband.NewDemuxer(sideband.Sideband64k, response))
	case request.Capabilities.Supports(capability.Sideband):
		return io.ReadAll(sideband.NewDemuxer(sideband.Sideband, response))
	}
	return io.ReadAll(response)
}
