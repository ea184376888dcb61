package guest

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"path/filepath"
	"syscall"
)

// Linux and FreeBSD 15 agree on inotify's bits and on the layout of its records.
const (
	inModify     = 0x2
	inAttrib     = 0x4
	inMovedFrom  = 0x40
	inMovedTo    = 0x80
	inCreate     = 0x100
	inDelete     = 0x200
	inDeleteSelf = 0x400
	inMoveSelf   = 0x800
	inOverflow   = 0x4000
	inIgnored    = 0x8000
	inOnlyDir    = 0x1000000

	inChanges = inModify | inAttrib | inMovedFrom | inMovedTo | inCreate | inDelete | inDeleteSelf | inMoveSelf

	// A record is a watch number, a mask, a cookie and a length, and then a padded name.
	noticeHeaderBytes = 16
	noticeBufferBytes = 16 << 10
	addAttempts       = 100
)

// A notice is one record of inotify's, or the error that ends them.
type notice struct {
	watch int32
	mask  uint32
	// name is empty if the notice is about the watched directory itself.
	name string
	err  error
}

// A notifier is one inotify queue and the directories in it. One goroutine uses it.
type notifier struct {
	fd      int
	queue   io.ReadCloser
	notices chan notice
	closed  chan struct{}
	paths   map[int32]string
	watches map[string]int32
}

func newNotifier() (*notifier, error) {
	fd, queue, err := openInotify()
	if err != nil {
		return nil, err
	}
	return startNotifier(fd, queue), nil
}

func startNotifier(fd int, queue io.ReadCloser) *notifier {
	n := &notifier{
		fd: fd, queue: queue, notices: make(chan notice), closed: make(chan struct{}),
		paths: map[int32]string{}, watches: map[string]int32{},
	}
	go n.read()
	return n
}

func (n *notifier) read() {
	buffer := make([]byte, noticeBufferBytes)
	for {
		size, err := n.queue.Read(buffer)
		if err != nil {
			n.send(notice{err: err})
			return
		}
		for records := buffer[:size]; len(records) > 0; {
			end := noticeHeaderBytes + binary.NativeEndian.Uint32(records[12:])
			name, _, _ := bytes.Cut(records[noticeHeaderBytes:end], []byte{0})
			if !n.send(notice{watch: int32(binary.NativeEndian.Uint32(records)), mask: binary.NativeEndian.Uint32(records[4:]), name: string(name)}) {
				return
			}
			records = records[end:]
		}
	}
}

func (n *notifier) send(next notice) bool {
	select {
	case n.notices <- next:
		return true
	case <-n.closed:
		return false
	}
}

func (n *notifier) add(dir string) error {
	watch, err := addInotifyWatch(n.fd, dir, inChanges|inOnlyDir)
	// FreeBSD looks up each entry of the directory, and fails if one has just gone.
	for attempt := 1; errors.Is(err, syscall.ENOENT) && requireDir(dir) == nil; attempt++ {
		if attempt == addAttempts {
			return errors.New("its files are removed faster than the kernel can list them; try again")
		}
		watch, err = addInotifyWatch(n.fd, dir, inChanges|inOnlyDir)
	}
	if err != nil {
		return err
	}
	if earlier, ok := n.watches[dir]; ok && earlier != watch {
		n.remove(dir) // Another directory had this name.
	}
	delete(n.watches, n.paths[watch]) // This directory had another name.
	n.paths[watch], n.watches[dir] = dir, watch
	return nil
}

func (n *notifier) remove(dir string) {
	if watch, ok := n.watches[dir]; ok {
		removeInotifyWatch(n.fd, watch) // The kernel may have dropped it first.
		n.drop(watch)
	}
}

func (n *notifier) drop(watch int32) {
	delete(n.watches, n.paths[watch])
	delete(n.paths, watch)
}

// locate returns the path that a notice is about, or "" if its directory is no longer watched.
func (n *notifier) locate(about notice) string {
	dir, ok := n.paths[about.watch]
	if !ok || about.mask&inIgnored != 0 {
		n.drop(about.watch)
		return ""
	}
	return filepath.Join(dir, about.name)
}

func (n *notifier) close() {
	close(n.closed)
	_ = n.queue.Close()
}
