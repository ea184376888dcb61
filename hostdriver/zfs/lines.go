package zfs

import (
	"context"
	"fmt"
	"maps"
	"path"
	"slices"
	"sync"
	"sync/atomic"

	"coppice.dev/coppice/hostdriver"
)

// line is the datasets that one disk has had: its first, and one more for each restore that could not
// roll back. Snapshots move only within a line. A volume or a lent copy is a line of one.
type line struct {
	// The lock is shared to use the names of its datasets and snapshots, and held alone to change them.
	sync.RWMutex
	// name is the last part of its first dataset's.
	name    string
	members []string
	// unsettled means that ZFS may differ from what is remembered, or that a change is unfinished.
	unsettled atomic.Bool
}

// disk is what is remembered of a disk or a volume, so that measuring it needs no tool.
type disk struct {
	line *line

	sync.Mutex
	dataset, image string
	gone           bool
	// quota is in force. It is above allowed while the dataset holds more than that.
	quota, wanted int64
	// earlier is what the rest of its line holds for its snapshots.
	earlier int64
	// shared is how much of what it refers to was its origin's, when ZFS was last asked.
	shared int64
}

// allowed is the dataset's part of the wanted quota. It is never 0, which is no limit to ZFS.
func (s *disk) allowed() int64 { return max(s.wanted-s.earlier, 1) }

// snapshot is where a snapshot was last seen.
type snapshot struct {
	id          hostdriver.ID
	line        *line
	name, image string
}

// index finds things by their ids, so that no call but a listing reads the whole pool.
type index struct {
	lines map[string]*line
	// disks are keyed by their folders' names.
	disks     map[string]*disk
	snapshots map[hostdriver.ID]snapshot
	// pinned holds the short names of destroyed snapshots that still have clones.
	pinned map[string]*line
}

func newIndex() index {
	return index{lines: map[string]*line{}, disks: map[string]*disk{}, snapshots: map[hostdriver.ID]snapshot{}, pinned: map[string]*line{}}
}

// load fills the index, once. It changes nothing in ZFS.
func (d *Disks) load(ctx context.Context) error {
	d.loading.Lock()
	defer d.loading.Unlock()
	if d.indexed {
		return nil
	}
	all, err := d.readAll(ctx, allProperties)
	if err != nil {
		return err
	}
	byLine := map[string][]dataset{}
	for _, member := range all {
		byLine[member.line()] = append(byLine[member.line()], member)
	}
	for name, members := range byLine {
		l := &line{name: name}
		l.unsettled.Store(d.nextStep(members) != nil)
		d.learn(l, members)
	}
	d.indexed = true
	return nil
}

// inUse returns the member that is the disk now. Making a successor is what replaces a disk, before it is marked.
func inUse(members []dataset) (dataset, bool) {
	at := slices.IndexFunc(members, func(member dataset) bool { return member.state() == "" && !replaced(member, members) })
	if at < 0 {
		return dataset{}, false
	}
	return members[at], true
}

func replaced(member dataset, members []dataset) bool {
	return slices.ContainsFunc(members, func(other dataset) bool { return other.has[replacesProperty] == path.Base(member.name) })
}

func heldEarlier(members []dataset) (bytes int64) {
	for _, member := range members {
		if member.state() == retiredState {
			bytes += member.has.number("used")
		}
	}
	return bytes
}

// refresh reads a line again. The caller holds it alone.
func (d *Disks) refresh(ctx context.Context, l *line) ([]dataset, error) {
	group, err := d.group(ctx, live)
	if err != nil {
		return nil, err
	}
	members, err := d.read(ctx, group, allProperties, l.members...)
	if err == nil {
		d.learn(l, members)
	}
	return members, err
}

// learn makes the index agree with what ZFS said of a line.
func (d *Disks) learn(l *line, members []dataset) {
	current, used := inUse(members)
	d.mu.Lock()
	l.members = nil
	maps.DeleteFunc(d.snapshots, func(_ hostdriver.ID, s snapshot) bool { return s.line == l })
	maps.DeleteFunc(d.pinned, func(_ string, holder *line) bool { return holder == l })
	for _, member := range members {
		l.members = append(l.members, member.name)
		for _, s := range member.snapshots {
			if id, ours := s.snapshotID(); ours && s.deferred() {
				d.pinned[shortName(s.name)] = l
			} else if ours {
				d.snapshots[id] = snapshot{id: id, line: l, name: s.name, image: s.has[imageProperty]}
			}
		}
	}
	if len(members) > 0 {
		d.lines[l.name] = l
	} else if d.lines[l.name] == l {
		delete(d.lines, l.name)
	}
	folder := folderOf(l.name)
	state := d.disks[folder]
	switch mine := state != nil && state.line == l; {
	case used && !mine:
		state = &disk{line: l, dataset: current.name, wanted: current.has.number("quota")}
		d.disks[folder] = state
	case !used && mine:
		delete(d.disks, folder)
	case !used:
		state = nil
	}
	d.mu.Unlock()
	if state != nil {
		state.update(members)
	}
}

func (s *disk) update(members []dataset) {
	s.Lock()
	defer s.Unlock()
	current, used := inUse(members)
	if s.gone = !used; s.gone {
		return
	}
	s.quota, s.earlier = current.has.number("quota"), heldEarlier(members)
	if wanted := current.has.number(quotaProperty); wanted > 0 {
		s.wanted = wanted
	}
	s.dataset, s.image = current.name, current.has[imageProperty]
	s.shared = current.has.number("referenced") - current.has.number("used")
}

func folderOf(lineName string) string {
	if parts := ownName.FindStringSubmatch(lineName); parts != nil {
		return parts[1]
	}
	return lineName
}

// begin starts a line for a folder, and returns it held, with the name that its first dataset is to have.
func (d *Disks) begin(ctx context.Context, folder string) (*line, string, error) {
	group, err := d.group(ctx, live)
	if err != nil {
		return nil, "", err
	}
	l := &line{name: folder}
	l.Lock()
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.lines[folder] != nil {
		l.name = unique(folder)
	}
	l.members, d.lines[l.name] = []string{group + "/" + l.name}, l
	return l, l.members[0], nil
}

func describe(folder string) string {
	if id := folder[:hostdriver.IDLength]; folder != id {
		return "the " + folder[len(id)+1:] + " " + id
	}
	return "the disk of " + folder
}

func errNotFound(folder string) error {
	return fmt.Errorf("%s: %w", describe(folder), hostdriver.ErrNotFound)
}

// find returns a disk or a volume that is in use.
func (d *Disks) find(ctx context.Context, id hostdriver.ID, suffix string) (*disk, error) {
	if err := checkID(id); err != nil {
		return nil, err
	}
	if err := d.load(ctx); err != nil {
		return nil, err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if state := d.disks[string(id)+suffix]; state != nil {
		return state, nil
	}
	return nil, errNotFound(string(id) + suffix)
}

func (d *Disks) findSnapshot(ctx context.Context, id hostdriver.ID) (snapshot, error) {
	if err := checkID(id); err != nil {
		return snapshot{}, err
	}
	if err := d.load(ctx); err != nil {
		return snapshot{}, err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if found, ok := d.snapshots[id]; ok {
		return found, nil
	}
	return snapshot{}, errNotFound(string(id) + snapshotFolder)
}
