// Package copyfiles packs the files that a template's copy steps name into
// uploads. It is not offered to other programs.
package copyfiles

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"slices"
	"strings"

	"github.com/moby/patternmatcher"
	"github.com/moby/patternmatcher/ignorefile"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"coppice.dev/coppice/internal/agentapi"
	"coppice.dev/coppice/internal/hostapi"
)

// IgnoreFile lists, at the root, what no step copies.
const IgnoreFile = ".dockerignore"

const (
	maxIgnoreBytes    = 64 << 10
	maxIgnorePatterns = 1000
	maxDepth          = 128
	// entryOverhead is about what a tar spends on an entry beside its name and content.
	entryOverhead = 1024
)

// A Folder is the files that steps may copy. One goroutine uses it at a time.
type Folder struct {
	files   fs.FS
	ignored *patternmatcher.PatternMatcher
}

// Open reads the IgnoreFile, if there is one. files must implement fs.ReadLinkFS if it has
// links, and must follow none out of itself: for a folder on disk, use an os.Root's.
func Open(files fs.FS) (*Folder, error) { return OpenIgnoring(files, files, IgnoreFile) }

// OpenIgnoring is Open with the patterns of another file.
func OpenIgnoring(files, ignoreFrom fs.FS, ignoreFile string) (*Folder, error) {
	patterns, err := readPatterns(ignoreFrom, ignoreFile)
	folder := &Folder{files: files}
	if err == nil {
		folder.ignored, err = patternmatcher.New(patterns)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", ignoreFile, err)
	}
	return folder, nil
}

func readPatterns(files fs.FS, name string) ([]string, error) {
	info, err := fs.Stat(files, name)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, nil
	case err != nil:
		return nil, err
	case !info.Mode().IsRegular() || info.Size() > maxIgnoreBytes:
		return nil, fmt.Errorf("it must be a file of at most %d KiB", maxIgnoreBytes>>10)
	}
	content, err := fs.ReadFile(files, name)
	if err == nil {
		content, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), content)
	}
	if err != nil {
		return nil, err
	}
	// Read as one pattern, such a file would ignore nothing, and secrets would be uploaded.
	if bytes.ContainsAny(bytes.ReplaceAll(content, []byte("\r\n"), nil), "\x00\r") {
		return nil, errors.New("it holds a NUL byte or a lone carriage return: save it as UTF-8, with LF or CRLF line ends")
	}
	patterns, err := ignorefile.ReadAll(bytes.NewReader(content))
	if len(patterns) > maxIgnorePatterns {
		return nil, fmt.Errorf("it has more than %d patterns", maxIgnorePatterns)
	}
	for _, pattern := range patterns {
		if _, err := patternmatcher.New([]string{pattern}); err != nil {
			return nil, fmt.Errorf("%.200q: %w", pattern, err)
		}
	}
	return patterns, err
}

// Pack takes what a copy step's from matches. It follows no link.
func (f *Folder) Pack(ctx context.Context, from string) (*Upload, error) {
	source, err := agentapi.ParseSource(from)
	if err != nil {
		return nil, err
	}
	p := &packer{Folder: f, ctx: ctx}
	place := func(name string) string {
		if _, taken := source.Locate(name); taken {
			return name
		}
		return ""
	}
	mayHold := func(folder string) bool {
		if strings.HasPrefix(source.Name, folder+"/") {
			return true
		}
		withinBase := source.Base == "." || strings.HasPrefix(folder+"/", source.Base+"/") || strings.HasPrefix(source.Base, folder+"/")
		return withinBase && (strings.Contains(source.Name, "**") || strings.Count(folder, "/") < strings.Count(source.Name, "/"))
	}
	if err := p.walk(".", place, mayHold); err != nil {
		return nil, err
	}
	if len(p.entries) == 0 {
		return nil, p.nothingMatches(from)
	}
	return p.finish(from)
}

// A packer gathers the entries of one Upload.
type packer struct {
	*Folder
	ctx     context.Context
	entries []entry

	visited, nameBytes int
	size               int64
	sawIgnored         bool
}

// walk adds all beneath folder that place gives a name in the tar. It enters those folders, and the ones that mayHold more.
func (p *packer) walk(folder string, place func(name string) string, mayHold func(folder string) bool) error {
	if strings.Count(folder, "/") >= maxDepth {
		return fmt.Errorf("%.200q is more than %d folders deep", folder, maxDepth)
	}
	children, err := fs.ReadDir(p.files, folder)
	if err != nil {
		return err
	}
	for _, child := range children {
		name := folder + "/" + child.Name()
		if folder == "." {
			name = child.Name()
		}
		// A git tree may hold any name.
		if path.Base(name) != child.Name() || name == "." || !fs.ValidPath(name) {
			return fmt.Errorf("%.200q cannot name a file here: rename it", name)
		}
		if p.visited++; p.visited > agentapi.MaxCopyEntries {
			return fmt.Errorf("there are more than %d files to look at: name fewer, or list some in %s", agentapi.MaxCopyEntries, IgnoreFile)
		}
		placed := place(name)
		if placed == "" && (!child.IsDir() || !mayHold(name)) {
			continue
		}
		ignored, err := p.isIgnored(name)
		if err == nil && placed != "" && !ignored {
			var info fs.FileInfo
			if info, err = child.Info(); err == nil {
				err = p.add(placed, name, info)
			}
		}
		if err == nil && child.IsDir() && (!ignored || p.hasExceptionBeneath(name)) {
			err = p.walk(name, place, mayHold)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (p *packer) isIgnored(name string) (bool, error) {
	if err := p.ctx.Err(); err != nil || name == "." {
		return false, err
	}
	ignored, err := p.ignored.MatchesOrParentMatches(name)
	p.sawIgnored = p.sawIgnored || ignored
	return ignored, err
}

// hasExceptionBeneath spares the walk through an ignored folder from which no "!" line can take anything back.
func (f *Folder) hasExceptionBeneath(folder string) bool {
	return slices.ContainsFunc(f.ignored.Patterns(), func(pattern *patternmatcher.Pattern) bool {
		fixed := pattern.String()
		if wildcard := strings.IndexAny(fixed, `*?[\`); wildcard >= 0 {
			fixed = fixed[:wildcard]
		}
		return pattern.Exclusion() && (strings.HasPrefix(fixed, folder+"/") || strings.HasPrefix(folder+"/", fixed))
	})
}

func (p *packer) add(placed, name string, info fs.FileInfo) (err error) {
	e := entry{placed: placed, name: name, mode: info.Mode()}
	switch e.mode.Type() {
	case fs.ModeDir:
	case 0:
		e.size = info.Size()
	case fs.ModeSymlink:
		e.target, err = fs.ReadLink(p.files, name)
	default:
		err = fmt.Errorf("%q is not a file, a folder or a link: list it in %s", name, IgnoreFile)
	}
	p.entries = append(p.entries, e)
	p.nameBytes += len(placed) + len(e.target)
	p.size += e.size + int64(len(placed)) + entryOverhead
	if p.size > hostapi.MaxUploadBytes || p.nameBytes > agentapi.MaxCopyNameBytes || len(p.entries) > agentapi.MaxCopyEntries {
		return fmt.Errorf("a copy is limited to %d GiB, %d entries and %d MiB of names: use several steps, or list some files in %s",
			hostapi.MaxUploadBytes>>30, agentapi.MaxCopyEntries, agentapi.MaxCopyNameBytes>>20, IgnoreFile)
	}
	return err
}

func (p *packer) nothingMatches(from string) error {
	if p.sawIgnored {
		return fmt.Errorf("%.200q matches no file that %s leaves", from, IgnoreFile)
	}
	return fmt.Errorf("%.200q matches no file", from)
}

// finish reads every file once, for the key.
func (p *packer) finish(from string) (*Upload, error) {
	upload := &Upload{From: from, files: p.files, entries: p.entries}
	var err error
	upload.Key, err = upload.write(p.ctx, io.Discard)
	return upload, err
}
