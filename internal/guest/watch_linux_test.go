package guest_test

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"
)

// eventsUntil returns a watch's events, up to and including the one that reads as last.
func (s *stream) eventsUntil(last string) (events []string) {
	s.Helper()
	for len(events) == 0 || events[len(events)-1] != last {
		m, ended := s.next()
		if ended {
			s.Fatalf("the watch ended with %+v after %v", m.Error, events)
		}
		events = append(events, m.Filesystem.String())
	}
	return events
}

func TestWatchReportsEachKindOfChange(t *testing.T) {
	a := startAgent(t)
	a.run(`mkdir sub`)
	s := a.stream("WatchDir", object{"path": "~"}).begun()
	a.run(`touch sub/unseen; echo x >f; chmod 600 f; mv f g; rm g`)
	equal(t, strings.Join(s.eventsUntil("REMOVE g"), ", "), "CREATE f, WRITE f, CHMOD f, RENAME f, CREATE g, REMOVE g")
}

func TestWatchIncludesEntriesOnRequest(t *testing.T) {
	a := startAgent(t)
	a.run(`mkdir real; ln -s real link`)
	s := a.stream("WatchDir", object{"path": "link", "includeEntry": true, "recursive": true}).begun()
	a.run(`: >real/f`)
	m, _ := s.next()
	equal(t, m.Filesystem.Entry.Path, "/home/user/link/f")
	a.run(`rm real/f`)
	for m.Filesystem.String() != "REMOVE f" {
		m, _ = s.next()
	}
	equal(t, m.Filesystem.Entry, nil)
}

func TestWatchNeedsADirectory(t *testing.T) {
	a := startAgent(t)
	a.run(`mkfifo fifo`)
	for path, code := range map[string]string{"gone": "not_found", "fifo": "invalid_argument"} {
		equal(t, a.stream("WatchDir", object{"path": path}).finish().err.Code, code)
		equal(t, a.try("CreateWatcher", object{"path": path}).Code, code)
	}
}

func TestRecursiveWatchSeesEveryNewFileOnce(t *testing.T) {
	a := startAgent(t)
	a.run(`mkdir -p old/deep; : >old/file; ln -s . loop`)
	s := a.stream("WatchDir", object{"path": "~", "recursive": true}).begun()
	a.run(`: >old/deep/new; mkdir -p {1..30}/a/b; for i in {1..30}; do : >$i/a/b/f; mkdir $i/c; echo x >$i/c/f; done; : >done`)
	events := s.eventsUntil("CREATE done")
	want := []string{"CREATE old/deep/new", "CREATE done"}
	for i := 1; i <= 30; i++ {
		for _, tail := range []string{"", "/a", "/a/b", "/a/b/f", "/c", "/c/f"} {
			want = append(want, fmt.Sprint("CREATE ", i, tail))
		}
		equal(t, slices.Contains(events, fmt.Sprint("WRITE ", i, "/c/f")), true)
	}
	events = slices.DeleteFunc(events, func(e string) bool { return !strings.HasPrefix(e, "CREATE") })
	slices.Sort(events)
	slices.Sort(want)
	equal(t, strings.Join(events, ","), strings.Join(want, ","))
}

func TestRecursiveWatchFollowsMovedDirectories(t *testing.T) {
	a := startAgent(t)
	a.run(`mkdir -p w/a/deep w/leaving/deep arriving/deep; : >arriving/deep/old`)
	s := a.stream("WatchDir", object{"path": "w", "recursive": true}).begun()
	a.run(`mv w/a w/b; mv w/leaving .; mv arriving w`)
	s.eventsUntil("CREATE arriving/deep/old")
	a.run(`: >leaving/deep/f; : >w/b/deep/f; : >w/b/f; : >w/arriving/deep/f`)
	equal(t, strings.Join(s.eventsUntil("CREATE arriving/deep/f"), ", "), "CREATE b/deep/f, CREATE b/f, CREATE arriving/deep/f")
	a.run(`rm -r w/b; mkdir -p w/b/deep; : >w/b/deep/again`)
	s.eventsUntil("CREATE b/deep/again")
}

func TestRecursiveWatchReportsAChangeToADirectoryOnce(t *testing.T) {
	a := startAgent(t)
	a.run(`mkdir -p w/a w/b`)
	s := a.stream("WatchDir", object{"path": "w", "recursive": true}).begun()
	a.run(`chmod 700 w/a; mv w/a .; rmdir w/b; chmod 700 w; rmdir w`)
	equal(t, strings.Join(s.eventsUntil("REMOVE ."), ", "), "CHMOD a, RENAME a, REMOVE b, CHMOD ., REMOVE .")
}

func TestPollingWatcherReturnsEachEventOnce(t *testing.T) {
	a := startAgent(t)
	id := object{"watcherId": a.call("CreateWatcher", object{"path": "~", "recursive": true}).WatcherID}
	a.run(`mkdir d; : >d/f`)
	var events []fileEvent
	a.eventually("both events arrive", func() bool {
		events = append(events, a.call("GetWatcherEvents", id).Events...)
		return len(events) >= 2
	})
	equal(t, fmt.Sprint(events), "[CREATE d CREATE d/f]")
	equal(t, len(a.call("GetWatcherEvents", id).Events), 0)
	a.call("RemoveWatcher", id)
	equal(t, a.try("GetWatcherEvents", id).Code, "not_found")
	equal(t, a.try("RemoveWatcher", id).Code, "not_found")
}

func TestPollingWatcherSaysWhereItOverflowedAndCarriesOn(t *testing.T) {
	a := startAgent(t)
	id := object{"watcherId": a.call("CreateWatcher", object{"path": "/mnt"}).WatcherID}
	const files = 12_000 // Past the watcher's queue and within the kernel's.
	for i := range files {
		must(t, os.WriteFile(a.outside(fmt.Sprintf("/mnt/%0250d", i)), nil, 0o644))
	}
	a.idle(300 * time.Millisecond)
	queued := a.call("GetWatcherEvents", id).Events
	equal(t, queued[len(queued)-1].Name, fmt.Sprintf("%0250d", len(queued)-1))
	overflow := a.try("GetWatcherEvents", id)
	equal(t, overflow.Code, "data_loss")
	contains(t, overflow.Message, fmt.Sprintf("dropped %d events", files-len(queued)))
	a.run(`: >/mnt/later`)
	a.eventually("events resume", func() bool { return fmt.Sprint(a.call("GetWatcherEvents", id).Events) == "[CREATE later]" })
}

func TestUnreadWatchEndsWithAnOverflowError(t *testing.T) {
	a := startAgent(t)
	s := a.stream("WatchDir", object{"path": "/mnt"}).begun()
	var limit int
	_, err := fmt.Sscan(a.contentOf("/proc/sys/fs/inotify/max_queued_events"), &limit)
	must(t, err)
	path := a.outside("/mnt/" + strings.Repeat("x", 250))
	for range limit/2 + 5000 {
		must(t, os.WriteFile(path, nil, 0o644))
		must(t, os.Remove(path))
	}
	equal(t, s.finish().err.Code, "data_loss")
}

func TestWatchesAreLimitedAndFreedWhenTheyStop(t *testing.T) {
	a := startAgent(t)
	home := object{"path": "~"}
	s := a.stream("WatchDir", home).begun()
	for range 63 {
		a.call("CreateWatcher", home)
	}
	contains(t, a.try("CreateWatcher", home).Message, "64 watches")
	must(t, s.body.Close())
	a.eventually("a place is free", func() bool { return a.try("CreateWatcher", home).Code == "" })
}
