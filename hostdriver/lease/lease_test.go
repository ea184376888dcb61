package lease

import (
	"errors"
	"sync"
	"testing"

	"coppice.dev/coppice/hostdriver"
)

func open(t *testing.T, dir string, installation hostdriver.ID) *Table {
	t.Helper()
	table, err := Open(dir, installation)
	if err != nil {
		t.Fatal(err)
	}
	return table
}

func TestInstallationsThatRaceForEverySlotShareNone(t *testing.T) {
	dir := t.TempDir()
	installations := []hostdriver.ID{"aaaaaaaa", "bbbbbbbb"}
	var racers sync.WaitGroup
	for _, installation := range installations {
		table := open(t, dir, installation)
		racers.Go(func() {
			for range hostdriver.MaxSlots + 1 {
				if _, err := table.Acquire(hostdriver.NewID()); err != nil {
					if !errors.Is(err, hostdriver.ErrFull) {
						t.Error(err)
					}
					return
				}
			}
			t.Error("the host never filled")
		})
	}
	racers.Wait()

	held := map[hostdriver.Slot]bool{}
	for _, installation := range installations {
		reopened := open(t, dir, installation)
		for _, id := range reopened.List() {
			slot, _ := reopened.Lookup(id)
			if held[slot] {
				t.Fatalf("slot %d has two holders", slot)
			}
			held[slot] = true
		}
	}
	if len(held) != hostdriver.MaxSlots {
		t.Errorf("%d slots are held", len(held))
	}
}

func TestAHolderKeepsItsSlotAndAFreedOneRests(t *testing.T) {
	table, id := open(t, t.TempDir(), "aaaaaaaa"), hostdriver.NewID()
	first, _ := table.Acquire(id)
	if again, err := table.Acquire(id); again != first || err != nil {
		t.Errorf("it held %d, and then got %d, %v", first, again, err)
	}
	if err := errors.Join(table.Release(id), table.Release(id)); err != nil {
		t.Fatal(err)
	}
	if next, err := table.Acquire(hostdriver.NewID()); next == first || err != nil {
		t.Errorf("after %d was freed, the next got %d, %v", first, next, err)
	}
}
