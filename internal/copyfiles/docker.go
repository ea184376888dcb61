package copyfiles

import (
	"context"
	"fmt"
	"io/fs"
	"path"
	"strings"
)

// maxFromBytes is the limit of a copy step's from.
const maxFromBytes = 1024

// PackAsDocker takes the sources of a Dockerfile's COPY. Unlike Pack, it puts each matching file, and the contents of each
// matching folder, straight into the destination, and follows a link that a source names. It also returns the matches.
func (f *Folder) PackAsDocker(ctx context.Context, sources []string) (*Upload, []string, error) {
	p := &packer{Folder: f, ctx: ctx}
	var matches []string
	var unmatched error
	for _, source := range sources {
		found, err := p.glob(source)
		if err != nil {
			return nil, nil, err
		}
		if len(found) == 0 {
			// A pattern beside other sources is how a Dockerfile names a file that may be missing.
			if unmatched = p.nothingMatches(source); !strings.ContainsAny(source, "*?[") {
				return nil, nil, unmatched
			}
		}
		matches = append(matches, found...)
	}
	if len(matches) == 0 {
		return nil, nil, unmatched
	}
	// Several matches share one folder in the tar. Its name is what the build's log shows.
	from := path.Clean("./" + strings.Join(sources, " "))
	if len(matches) == 1 {
		from = matches[0]
	} else if len(from) > maxFromBytes || !fs.ValidPath(from) || strings.Contains(from, "{") {
		from = "."
	}
	for _, match := range matches {
		info, err := fs.Stat(f.files, match)
		switch {
		case err != nil:
			err = fmt.Errorf("%w: a link that a source names must lead, by a relative path, to something inside the context", err)
		case info.IsDir():
			// The root's own mode is no part of a copy, and must not change the key.
			p.entries = append(p.entries, entry{placed: from, mode: fs.ModeDir | 0o755})
			err = p.walk(match, func(name string) string { return path.Join(from, strings.TrimPrefix(name, match+"/")) }, nil)
		case len(matches) == 1:
			err = p.add(from, match, info)
		default:
			err = p.add(path.Join(from, path.Base(match)), match, info)
		}
		if err != nil {
			return nil, nil, err
		}
	}
	upload, err := p.finish(from)
	return upload, matches, err
}

func (p *packer) glob(source string) (kept []string, err error) {
	pattern := path.Clean("./" + source)
	if !fs.ValidPath(pattern) {
		return nil, fmt.Errorf("%.200q is outside the context: name a folder further up as the context", source)
	}
	matches := []string{pattern}
	if _, err := fs.Lstat(p.files, pattern); err != nil {
		if matches, err = fs.Glob(p.files, pattern); err != nil {
			return nil, fmt.Errorf("%.200q: %w", source, err)
		}
	}
	p.sawIgnored = false
	for _, match := range matches {
		ignored, err := p.isIgnored(match)
		if err != nil {
			return nil, err
		}
		if ignored && p.hasExceptionBeneath(match) {
			info, err := fs.Lstat(p.files, match)
			ignored = err != nil || !info.IsDir()
		}
		if !ignored {
			kept = append(kept, match)
		}
	}
	return kept, nil
}
