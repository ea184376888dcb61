package oci

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	securejoin "github.com/cyphar/filepath-securejoin"
)

// maxEditedFile is what the agent reads of /etc/passwd.
const maxEditedFile = 1 << 20

// A tree is an unpacked root that nothing else changes. Names are clean and absolute, and its links lead only inside it.
type tree string

// follow gives the host's path of what a name leads to.
func (t tree) follow(name string) (string, error) {
	path, err := securejoin.SecureJoin(string(t), name)
	return path, withoutHostPath(name, err)
}

// place gives the host's path of a name itself, which may be a link, and makes the folders above it.
func (t tree) place(name string) (string, error) {
	if _, err := t.ensureFolder(filepath.Dir(name), 0o755); err != nil {
		return "", err
	}
	folder, err := t.follow(filepath.Dir(name))
	return filepath.Join(folder, filepath.Base(name)), err
}

// stat is nil unless the name leads to something.
func (t tree) stat(name string) fs.FileInfo {
	path, err := t.follow(name)
	if err != nil {
		return nil
	}
	info, _ := os.Lstat(path)
	return info
}

// head returns the start of a regular file, and nothing of anything else.
func (t tree) head(name string, bytes int64) ([]byte, error) {
	if info := t.stat(name); info == nil || !info.Mode().IsRegular() {
		return nil, nil
	}
	path, err := t.follow(name)
	if err != nil {
		return nil, err
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, withoutHostPath(name, err)
	}
	defer func() { _ = file.Close() }()
	text, err := io.ReadAll(io.LimitReader(file, bytes))
	return text, withoutHostPath(name, err)
}

func (t tree) read(name string) (string, error) {
	text, err := t.head(name, maxEditedFile+1)
	if len(text) > maxEditedFile {
		return "", refuse(Invalid, "the source's %s is larger than %d MiB: correct the source", name, maxEditedFile>>20)
	}
	return string(text), err
}

// write replaces whatever has the name. A regular file passes on its mode and owner.
func (t tree) write(name, text string, mode fs.FileMode) error {
	uid, gid := os.Geteuid(), os.Getegid()
	if old := t.stat(name); old != nil && old.Mode().IsRegular() {
		owner := old.Sys().(*syscall.Stat_t)
		mode, uid, gid = old.Mode().Perm(), int(owner.Uid), int(owner.Gid)
	}
	return t.replace(name, func(path string) error {
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			return err
		}
		return errors.Join(os.Chown(path, uid, gid), os.Chmod(path, mode))
	})
}

func (t tree) replace(name string, create func(path string) error) error {
	path, err := t.place(name)
	if err != nil {
		return err
	}
	if err = os.RemoveAll(path); err == nil {
		err = create(path)
	}
	return withoutHostPath(name, err)
}

// is reports whether the name itself, and not what it may link to, is of that type.
func (t tree) is(name string, kind fs.FileMode) bool {
	folder, err := t.follow(filepath.Dir(name))
	if err != nil {
		return false
	}
	info, err := os.Lstat(filepath.Join(folder, filepath.Base(name)))
	return err == nil && info.Mode().Type() == kind
}

// ensureFolder makes what a name leads to, unless it is there. It returns the host's path of a new folder.
func (t tree) ensureFolder(name string, mode fs.FileMode) (made string, err error) {
	path, err := t.follow(name)
	if err != nil {
		return "", err
	}
	made, err = makeFolders(path, mode)
	return made, withoutHostPath(name, err)
}

// makeFolders is os.MkdirAll, whatever the daemon's umask. The path holds no link.
func makeFolders(path string, mode fs.FileMode) (made string, err error) {
	if info, err := os.Lstat(path); err == nil && info.IsDir() {
		return "", nil
	}
	if _, err := makeFolders(filepath.Dir(path), 0o755); err != nil {
		return "", err
	}
	if err := os.Mkdir(path, 0o700); err != nil {
		return "", err
	}
	return path, os.Chmod(path, mode)
}
