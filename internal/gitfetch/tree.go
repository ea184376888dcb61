package gitfetch

import (
	"errors"
	"io"
	"io/fs"
	"path"
	"slices"
	"strings"
	"syscall"
	"time"
)

const (
	maxLinks     = 16
	maxLinkBytes = 4096
)

var (
	errLinkOut   = errors.New("a link leads out of the repository: put the file itself there")
	errSubmodule = errors.New("submodules are not fetched: put the files in this repository")
)

// tree is a commit as an fs.FS.
type tree struct{ root *entry }

func (t tree) Open(name string) (fs.File, error) {
	found, err := t.walk(name, true)
	if err == nil && found.mode == fs.ModeIrregular {
		err = errSubmodule
	}
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: name, Err: err}
	}
	if found.IsDir() {
		return &openFolder{entry: found, unread: found.children}, nil
	}
	content, err := found.open()
	return openFile{content, found}, err
}

func (t tree) Lstat(name string) (fs.FileInfo, error) {
	found, err := t.walk(name, false)
	if err != nil {
		return nil, &fs.PathError{Op: "lstat", Path: name, Err: err}
	}
	return found, nil
}

func (t tree) ReadLink(name string) (target string, err error) {
	found, err := t.walk(name, false)
	if err == nil {
		target, err = found.target()
	}
	if err != nil {
		return "", &fs.PathError{Op: "readlink", Path: name, Err: err}
	}
	return target, nil
}

func (t tree) walk(name string, followLast bool) (*entry, error) {
	if !fs.ValidPath(name) {
		return nil, fs.ErrInvalid
	}
	trail, ahead, links := []*entry{t.root}, strings.Split(name, "/"), 0
	for len(ahead) > 0 {
		here, part := trail[len(trail)-1], ahead[0]
		ahead = ahead[1:]
		i, found := slices.BinarySearchFunc(here.children, part, func(child *entry, name string) int { return strings.Compare(child.name, name) })
		switch {
		case here.mode == fs.ModeIrregular:
			return nil, errSubmodule
		case part == "" || part == ".":
		case part == ".." && len(trail) == 1:
			return nil, errLinkOut
		case part == "..":
			trail = trail[:len(trail)-1]
		case !found:
			return nil, fs.ErrNotExist
		case here.children[i].Type() != fs.ModeSymlink || len(ahead) == 0 && !followLast:
			trail = append(trail, here.children[i])
		default:
			target, err := here.children[i].target()
			if links++; err != nil {
				return nil, err
			} else if path.IsAbs(target) {
				return nil, errLinkOut
			} else if links > maxLinks {
				return nil, syscall.ELOOP
			}
			ahead = append(strings.Split(target, "/"), ahead...)
		}
	}
	return trail[len(trail)-1], nil
}

// entry is its own fs.FileInfo and fs.DirEntry. A submodule has the mode fs.ModeIrregular.
type entry struct {
	name     string
	mode     fs.FileMode
	size     int64
	open     func() (io.ReadCloser, error)
	children []*entry
}

func (e *entry) Name() string               { return e.name }
func (e *entry) Size() int64                { return e.size }
func (e *entry) Mode() fs.FileMode          { return e.mode }
func (e *entry) Type() fs.FileMode          { return e.mode.Type() }
func (e *entry) ModTime() time.Time         { return time.Time{} }
func (e *entry) IsDir() bool                { return e.mode.IsDir() }
func (e *entry) Sys() any                   { return nil }
func (e *entry) Info() (fs.FileInfo, error) { return e, nil }
func (e *entry) Stat() (fs.FileInfo, error) { return e, nil }

func (e *entry) target() (string, error) {
	if e.Type() != fs.ModeSymlink || e.size > maxLinkBytes {
		return "", fs.ErrInvalid
	}
	content, err := e.open()
	if err != nil {
		return "", err
	}
	defer func() { _ = content.Close() }()
	target, err := io.ReadAll(content)
	return string(target), err
}

type openFile struct {
	io.ReadCloser
	*entry
}

type openFolder struct {
	*entry
	unread []*entry
}

func (*openFolder) Read([]byte) (int, error) { return 0, syscall.EISDIR }
func (*openFolder) Close() error             { return nil }

func (f *openFolder) ReadDir(count int) (entries []fs.DirEntry, err error) {
	if count > 0 && len(f.unread) == 0 {
		return nil, io.EOF
	}
	for ; len(f.unread) > 0 && (count <= 0 || len(entries) < count); f.unread = f.unread[1:] {
		entries = append(entries, f.unread[0])
	}
	return entries, nil
}
