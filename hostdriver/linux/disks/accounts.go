//go:build linux

package disks

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// accountAttribute holds an account. Unlike a file's content, it changes at once and commits with the subvolume.
const accountAttribute = "user.coppice.account"

// account is what must be known of a subvolume beyond its quota group. One that shares no blocks has none.
type account struct {
	// Quota is zero for a snapshot, and for a subvolume with no account.
	Quota int64 `json:"quota,omitempty"`
	// Size is a snapshot's, or that of the snapshot that a disk began as.
	Size int64 `json:"size,omitempty"`

	// Former, with simple quotas, lists the subvolumes that restores replaced and that still own blocks.
	Former []uint64 `json:"former,omitempty"`

	// Family, with ordinary quota groups, is the number of a disk's first subvolume. Its snapshots have it too.
	Family uint64 `json:"family,omitempty"`
	// Held is what a snapshot was the first of its family to hold, and for a disk the sum of those.
	Held int64 `json:"held,omitempty"`
}

func (l *ledger) accountPath(subvolume uint64) string {
	return filepath.Join(l.mount, accountsDir, strconv.FormatUint(subvolume, 10))
}

func (l *ledger) read(subvolume uint64) (account, error) {
	var a account
	var text [16 << 10]byte
	size, err := unix.Getxattr(l.accountPath(subvolume), accountAttribute, text[:])
	if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENODATA) {
		return a, nil
	}
	if err == nil {
		err = json.Unmarshal(slices.Clone(text[:size]), &a)
	}
	if err != nil {
		return a, fmt.Errorf("reading %s: %w", l.accountPath(subvolume), err)
	}
	return a, nil
}

func (l *ledger) write(subvolume uint64, a account) error {
	text, err := json.Marshal(a)
	if err != nil {
		return err
	}
	path := l.accountPath(subvolume)
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, nil, 0o600)); err != nil {
		return err
	}
	return unix.Setxattr(path, accountAttribute, text, 0)
}

// numbersIn returns, in order, the numbers that follow prefix in a folder's names. A missing folder has none.
func numbersIn(dir, prefix string) ([]uint64, error) {
	entries, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var numbers []uint64
	for _, entry := range entries {
		digits, found := strings.CutPrefix(entry.Name(), prefix)
		if number, err := strconv.ParseUint(digits, 10, 64); found && err == nil {
			numbers = append(numbers, number)
		}
	}
	slices.Sort(numbers)
	return numbers, nil
}

// counters adds up some of a quota group's numbers.
func (l *ledger) counters(subvolume uint64, names ...string) (int64, error) {
	var total int64
	for _, name := range names {
		text, err := os.ReadFile(fmt.Sprintf("%s/0_%d/%s", l.qgroups, subvolume, name))
		if err != nil {
			return 0, err
		}
		// A count that has drifted below zero is shown as a huge one.
		bytes, err := strconv.ParseUint(strings.TrimSpace(string(text)), 10, 64)
		if err != nil {
			return 0, err
		}
		total += max(int64(bytes), 0)
	}
	return total, nil
}
