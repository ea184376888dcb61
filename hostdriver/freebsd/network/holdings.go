package network

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"coppice.dev/coppice/hostdriver"
)

// pipesHolding is a link's pair of pipes. Every other holding is a published port, or the id of a shared filter.
const pipesHolding = "pipes"

// holdings say which links may be using what lies outside their anchors, so that a later run of the daemon
// can remove it. Each is an empty file, which is made before the thing and removed after it.
type holdings struct {
	dir string
	// byLink is nil until the folder has been read.
	byLink  map[hostdriver.ID]map[string]bool
	holders map[string]map[hostdriver.ID]bool
}

func put[A, B comparable](sets map[A]map[B]bool, a A, b B) {
	if sets[a] == nil {
		sets[a] = map[B]bool{}
	}
	sets[a][b] = true
}

func drop[A, B comparable](sets map[A]map[B]bool, a A, b B) {
	if delete(sets[a], b); len(sets[a]) == 0 {
		delete(sets, a)
	}
}

func (h *holdings) read() error {
	if h.byLink != nil {
		return nil
	}
	entries, err := os.ReadDir(h.dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	h.byLink, h.holders = map[hostdriver.ID]map[string]bool{}, map[string]map[hostdriver.ID]bool{}
	for _, entry := range entries {
		text, thing, _ := strings.Cut(entry.Name(), ".")
		if id, valid := hostdriver.ParseID(text); valid && (thing == pipesHolding || portHolding.MatchString(thing) || filterID.MatchString(thing)) {
			put(h.byLink, id, thing)
			put(h.holders, thing, id)
		}
	}
	return nil
}

func (h *holdings) path(id hostdriver.ID, thing string) string {
	return filepath.Join(h.dir, string(id)+"."+thing)
}

func (h *holdings) add(id hostdriver.ID, thing string) error {
	if h.byLink[id][thing] {
		return nil
	}
	if err := os.MkdirAll(h.dir, 0o700); err != nil {
		return err
	}
	if err := os.WriteFile(h.path(id, thing), nil, 0o600); err != nil {
		return err
	}
	put(h.byLink, id, thing)
	put(h.holders, thing, id)
	return nil
}

func (h *holdings) remove(id hostdriver.ID, thing string) error {
	if err := os.Remove(h.path(id, thing)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	drop(h.byLink, id, thing)
	drop(h.holders, thing, id)
	return nil
}
