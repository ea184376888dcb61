package guest

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"connectrpc.com/connect"
	"golang.org/x/sys/unix"

	"coppice.dev/coppice/internal/envd/filesystem"
)

// maxAnnounced bounds a watch's memory of creations. Forgetting only risks a repeated event.
const maxAnnounced = 1024

// watchOptions is what the requests for both forms of watch have in common.
type watchOptions interface {
	GetPath() string
	GetRecursive() bool
	GetIncludeEntry() bool
	GetAllowNetworkMounts() bool
}

// A watch turns the kernel's notices about one tree into events. One goroutine uses it.
type watch struct {
	table   *watchTable
	root    string
	options watchOptions
	kernel  *notifier
	dirs    map[string]bool
	// announced keeps a file that both a scan and the kernel see from being created twice.
	announced map[string]announcement
	// emit takes each event. It is nil during the first scan, whose files are not news.
	emit func(*filesystem.FilesystemEvent) error
}

type announcement struct {
	inode  uint64
	byScan bool
}

func openWatch(table *watchTable, root string, options watchOptions) (*watch, error) {
	if table.open.Add(1) > maxWatches {
		table.open.Add(-1)
		return nil, failure(connect.CodeResourceExhausted, "the sandbox already has %d watches; stop some first", maxWatches)
	}
	w := &watch{table: table, root: root, options: options, dirs: map[string]bool{}, announced: map[string]announcement{}}
	err := w.connectToKernel()
	if err == nil {
		err = w.addTree(root)
	}
	if err != nil {
		w.close()
		return nil, watchFailure(err)
	}
	return w, nil
}

func (w *watch) connectToKernel() (err error) {
	defer diskGate.enter().leave()
	if err := requireDir(w.root); err != nil {
		return err
	}
	var mount unix.Statfs_t
	if !w.options.GetAllowNetworkMounts() && unix.Statfs(w.root, &mount) == nil && isNetworkMount(&mount) {
		return invalid("'%s' is on a network mount, where others' changes go unseen; set allowNetworkMounts to watch it anyway", w.root)
	}
	w.kernel, err = newNotifier()
	return err
}

func (w *watch) close() {
	w.leaveKernel()
	w.table.open.Add(-1)
}

func (w *watch) leaveKernel() {
	w.table.dirs.Add(int32(-len(w.dirs)))
	w.dirs = nil
	if w.kernel != nil {
		defer diskGate.enter().leave()
		w.kernel.close()
		w.kernel = nil
	}
}

func watchFailure(err error) error {
	if errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EMFILE) {
		return failure(connect.CodeResourceExhausted, "the kernel allows this sandbox no more watches; watch fewer directories (%w)", err)
	}
	return fileFailure(err)
}

// addTree watches dir and, if recursive, all beneath it. Each directory is watched
// before it is read, so every file is seen by the scan or by the kernel.
func (w *watch) addTree(dir string) error {
	for pending := []string{dir}; len(pending) > 0; {
		dir, pending = pending[len(pending)-1], pending[:len(pending)-1]
		err := w.addDir(dir)
		if err == nil && w.options.GetRecursive() {
			err = w.scan(dir, &pending)
		}
		if err != nil && (dir == w.root || !outOfReach(err)) {
			return err
		}
	}
	return nil
}

func (w *watch) addDir(dir string) error {
	defer diskGate.enter().leave()
	if err := w.kernel.add(dir); err != nil {
		return &fs.PathError{Op: "watch", Path: dir, Err: err}
	}
	if !w.dirs[dir] {
		w.dirs[dir] = true
		w.table.dirs.Add(1)
	}
	return w.checkRoom(0)
}

func (w *watch) checkRoom(more int) error {
	if int(w.table.dirs.Load())+more > maxWatchedDirs {
		return failure(connect.CodeResourceExhausted, "a sandbox can watch %d directories in all; watch a smaller tree", maxWatchedDirs)
	}
	return nil
}

// scan announces the files in path and adds its subdirectories to pending.
func (w *watch) scan(path string, pending *[]string) error {
	diskGate.enter()
	dir, err := openDir(path)
	diskGate.leave()
	if err != nil {
		return err
	}
	defer func() { _ = dir.Close() }()
	for {
		diskGate.enter()
		batch, err := dir.ReadDir(dirBatch)
		diskGate.leave()
		if err == io.EOF {
			return nil
		}
		if err != nil {
			return err
		}
		for _, entry := range batch {
			child := filepath.Join(path, entry.Name())
			if entry.IsDir() {
				*pending = append(*pending, child)
			}
			if err := w.announceFound(child); err != nil {
				return err
			}
		}
		if err := w.checkRoom(len(*pending)); err != nil {
			return err
		}
	}
}

// announceFound reports what happened to a file before its directory was watched.
func (w *watch) announceFound(path string) error {
	if w.emit == nil {
		return nil
	}
	info, inode := inspect(path)
	if earlier, ok := w.announced[path]; info == nil || ok && earlier.inode == inode {
		return nil
	}
	w.remember(path, announcement{inode: inode, byScan: true})
	if err := w.report(path, filesystem.EventType_EVENT_TYPE_CREATE); err != nil {
		return err
	}
	if info.Mode().IsRegular() && info.Size() > 0 {
		return w.report(path, filesystem.EventType_EVENT_TYPE_WRITE)
	}
	return nil
}

func (w *watch) remember(path string, a announcement) {
	if len(w.announced) >= maxAnnounced {
		clear(w.announced)
	}
	w.announced[path] = a
}

// inspect returns nil for a file that has gone.
func inspect(path string) (fs.FileInfo, uint64) {
	defer diskGate.enter().leave()
	info, err := os.Lstat(path)
	if err != nil {
		return nil, 0
	}
	return info, info.Sys().(*syscall.Stat_t).Ino
}

func (w *watch) handle(n notice) error {
	if n.err != nil {
		return watchFailure(n.err)
	}
	if n.mask&inOverflow != 0 {
		return failure(connect.CodeDataLoss, "the watch overflowed: files changed faster than events were read; list the directory and watch it again")
	}
	path := w.kernel.locate(n)
	// What befalls a directory beneath the root is told by its parent too, and the kernels differ on which comes first.
	if path == "" || n.name == "" && path != w.root {
		return nil
	}
	switch {
	case n.mask&(inCreate|inMovedTo) != 0:
		return watchFailure(w.created(path))
	case n.mask&(inMovedFrom|inMoveSelf) != 0:
		w.forget(path, true)
		return w.report(path, filesystem.EventType_EVENT_TYPE_RENAME)
	case n.mask&(inDelete|inDeleteSelf) != 0:
		w.forget(path, false)
		return w.report(path, filesystem.EventType_EVENT_TYPE_REMOVE)
	case n.mask&inModify != 0:
		if err := w.report(path, filesystem.EventType_EVENT_TYPE_WRITE); err != nil {
			return err
		}
	}
	// One change of size and mode has both bits.
	if n.mask&inAttrib != 0 {
		return w.report(path, filesystem.EventType_EVENT_TYPE_CHMOD)
	}
	return nil
}

func (w *watch) created(path string) error {
	if !w.options.GetRecursive() {
		return w.report(path, filesystem.EventType_EVENT_TYPE_CREATE)
	}
	info, inode := inspect(path)
	earlier := w.announced[path]
	w.remember(path, announcement{inode: inode})
	if !earlier.byScan || info != nil && earlier.inode != inode {
		if err := w.report(path, filesystem.EventType_EVENT_TYPE_CREATE); err != nil {
			return err
		}
	}
	if info != nil && info.IsDir() {
		return w.addTree(path)
	}
	return nil
}

// forget drops a path that has gone. A moved directory takes its tree along,
// and the kernel would go on reporting that under the old names.
func (w *watch) forget(path string, moved bool) {
	delete(w.announced, path)
	if !w.dirs[path] {
		return
	}
	w.removeDir(path)
	if moved {
		clear(w.announced)
		prefix := path + "/"
		for dir := range w.dirs {
			if strings.HasPrefix(dir, prefix) {
				w.removeDir(dir)
			}
		}
	}
}

func (w *watch) removeDir(dir string) {
	w.kernel.remove(dir)
	delete(w.dirs, dir)
	w.table.dirs.Add(-1)
}

func (w *watch) report(path string, kind filesystem.EventType) error {
	name, err := filepath.Rel(w.root, path)
	if err != nil {
		return err
	}
	event := &filesystem.FilesystemEvent{Name: validText(name), Type: kind}
	gone := kind == filesystem.EventType_EVENT_TYPE_REMOVE || kind == filesystem.EventType_EVENT_TYPE_RENAME
	if w.options.GetIncludeEntry() && !gone {
		diskGate.enter()
		event.Entry, _ = describe(path, &accounts{}) // It may have gone since.
		diskGate.leave()
	}
	return w.emit(event)
}
