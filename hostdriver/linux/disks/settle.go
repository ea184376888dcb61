//go:build linux

package disks

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

const (
	// settlingRounds of Maintain outlast the commit that counts the last freed block.
	settlingRounds = 30
	firstSubvolume = 256
)

// identify finds the quota groups and their kind, and changes nothing. It needs the lock.
func (l *ledger) identify() error {
	var err error
	if l.qgroups, err = qgroupsDir(l.mount); err != nil {
		return err
	}
	// Kernels that lack the file lack simple quotas.
	mode, _ := os.ReadFile(filepath.Join(l.qgroups, "mode"))
	l.simple = strings.TrimSpace(string(mode)) == "squota"
	return nil
}

// review learns, from a pool that has just been mounted, all that the ledger keeps in memory.
// It must come before any new subvolume, which may get the number of one that is gone.
func (l *ledger) review() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if err := l.identify(); err != nil {
		return err
	}
	clear(l.deleted)
	clear(l.restored)
	if err := commit(l.mount); err != nil {
		return err
	}
	groups, err := numbersIn(l.qgroups, "0_")
	if err != nil {
		return err
	}
	accounts, err := numbersIn(filepath.Join(l.mount, accountsDir), "")
	if err != nil {
		return err
	}
	for _, subvolume := range slices.Compact(slices.Sorted(slices.Values(slices.Concat(groups, accounts)))) {
		if subvolume < firstSubvolume {
			continue
		}
		state, err := subvolumeLife(l.mount, subvolume)
		if err != nil {
			return err
		}
		if state != alive {
			// On a full pool this fails, and must not stop the start that makes room.
			_ = l.closeLocked(subvolume)
		} else if a, err := l.read(subvolume); err == nil && len(a.Former) > 0 {
			l.restored[subvolume] = 0
		}
	}
	return nil
}

// settle follows the kernel as it frees blocks. At rest it only reads the counters of restored disks.
func (l *ledger) settle() error {
	if l.hurry.Load() && l.flushing.CompareAndSwap(false, true) {
		l.hurry.Store(false)
		// Beside a busy writer this takes seconds, in which the pool may have to grow.
		go func() {
			defer l.flushing.Store(false)
			_ = flush(l.mount)
			time.Sleep(100 * time.Millisecond)
			_ = startCommit(l.mount)
		}()
	}
	l.mu.Lock()
	var problems []error
	for disk := range l.restored {
		a, err := l.read(disk)
		if err == nil {
			err = l.enforce(disk, a)
		}
		problems = append(problems, err)
	}
	spent, err := l.spentGroups()
	l.mu.Unlock()
	// This can wait for a commit, so others have the ledger meanwhile.
	for _, subvolume := range spent {
		if err := removeQgroup(l.mount, subvolume); err == nil || errors.Is(err, fs.ErrNotExist) {
			l.mu.Lock()
			delete(l.deleted, subvolume)
			l.mu.Unlock()
		}
	}
	return errors.Join(append(problems, err)...)
}

// spentGroups lists the quota groups that the kernel has left behind. That of a dying subvolume is
// not among them, since it still limits whoever has a file open, nor one that owns others' blocks.
func (l *ledger) spentGroups() ([]uint64, error) {
	if l.rounds == 0 {
		return nil, nil
	}
	l.rounds--
	var spent []uint64
	for subvolume := range l.deleted {
		switch state, err := subvolumeLife(l.mount, subvolume); {
		case err != nil:
			return nil, err
		case state != gone:
			l.rounds = settlingRounds
		default:
			if owned, _ := l.counters(subvolume, "referenced"); owned == 0 || !l.simple {
				spent = append(spent, subvolume)
			}
		}
	}
	return spent, nil
}

// awaitFreed gives a restored disk the room of the files that it lost. What fails here, settle does later.
func (l *ledger) awaitFreed(ctx context.Context, subvolume uint64) {
	l.mu.Lock()
	simple := l.simple
	l.mu.Unlock()
	if !simple {
		return
	}
	_ = flush(l.mount)
	for ; ctx.Err() == nil; time.Sleep(2 * time.Millisecond) {
		if state, _ := subvolumeLife(l.mount, subvolume); state == gone {
			break
		}
	}
	_ = commit(l.mount)
	_ = l.settle()
}
