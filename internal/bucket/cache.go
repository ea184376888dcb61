package bucket

import (
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// rclone keeps each cached file's bytes in one tree and a record of it in another. It drops a file
// whose record it cannot rewrite, so only the bytes are put where a sandbox can use up the room.
const (
	bytesTree   = "vfs"
	recordsTree = "vfsMeta"
)

// hurryBatch keeps a command line within every system's limit.
const hurryBatch = 48

// prepareCache links the tree of bytes to cache, and mends what the last rclone left there.
func (m Mount) prepareCache(ctx context.Context, spec Spec, cache string) error {
	if err := os.Remove(m.path(bytesTree)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := os.Symlink(cache, m.path(bytesTree)); err != nil {
		return err
	}
	client, err := Open(spec.Place, spec.Keys)
	if err != nil {
		return err
	}
	defer client.Close()
	return m.mendCache(ctx, client)
}

// eachRecord passes over what rclone removes meanwhile.
func (m Mount) eachRecord(visit func(name string, text []byte) error) error {
	root := m.path(recordsTree)
	return filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			var text []byte
			if text, err = os.ReadFile(path); err == nil {
				return visit(strings.TrimPrefix(path, root+"/"), text)
			}
		}
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		return err
	})
}

// Unsent returns the paths, in the mount, of files with writes that the bucket lacks. rclone need not run.
// It stops, and says that there are more, once those files and their folders number limit.
func (m Mount) Unsent(place Place, limit int) (paths []string, more bool, err error) {
	counted := map[string]bool{".": true}
	err = m.eachRecord(func(name string, text []byte) error {
		// One that is being rewritten counts too.
		var r record
		if json.Unmarshal(text, &r) == nil && !r.Dirty {
			return nil
		}
		path := strings.TrimPrefix(name, remoteName+"/"+place.Bucket+"/"+place.Key(""))
		for paths = append(paths, path); !counted[path]; path = filepath.Dir(path) {
			counted[path] = true
		}
		if more = len(counted) > limit; more {
			return fs.SkipAll
		}
		return nil
	})
	return paths, more, err
}

// Hurry has rclone send files now. It would wait up to five minutes after a failure, but queues
// any that is read. Another process reads, so that this one never waits for rclone.
func (m Mount) Hurry(ctx context.Context, paths []string) {
	point := m.Point()
	for len(paths) > 0 && point != "" && ctx.Err() == nil {
		batch := paths[:min(len(paths), hurryBatch)]
		paths = paths[len(batch):]
		head := exec.CommandContext(ctx, "head", "-c", "1")
		for _, path := range batch {
			head.Args = append(head.Args, filepath.Join(point, path))
		}
		ended := make(chan error, 1)
		// A file may be gone by now.
		go func() { ended <- head.Run() }()
		select {
		case <-ended:
		case <-ctx.Done():
		}
	}
}
