//go:build linux

package disks

import (
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"

	"coppice.dev/coppice/hostdriver"
)

// measuredFiles is how many files can be looked at in less time than a snapshot takes.
const measuredFiles = 500

// readMerged lends a read-only overlay that is mounted in no namespace, so that even a crash leaves nothing.
func readMerged(layer hostdriver.Layer, read func(root string) error) error {
	// By descriptor, since the option cannot hold every path.
	var lower [2]string
	for i, path := range []string{layer.Path, layer.ImagePath} {
		dir, err := os.Open(path)
		if err != nil {
			return err
		}
		defer func() { _ = dir.Close() }()
		lower[i] = fmt.Sprintf("/proc/self/fd/%d", dir.Fd())
	}
	context, err := unix.Fsopen("overlay", unix.FSOPEN_CLOEXEC)
	if err != nil {
		return err
	}
	defer func() { _ = unix.Close(context) }()
	if err := errors.Join(
		unix.FsconfigSetString(context, "lowerdir", lower[0]+":"+lower[1]),
		unix.FsconfigSetString(context, "redirect_dir", "follow"),
		unix.FsconfigSetString(context, "metacopy", "off"),
		unix.FsconfigCreate(context),
	); err != nil {
		return fmt.Errorf("making the snapshot's overlay: %w", err)
	}
	const inert = unix.MOUNT_ATTR_RDONLY | unix.MOUNT_ATTR_NOSUID | unix.MOUNT_ATTR_NODEV | unix.MOUNT_ATTR_NOEXEC
	root, err := unix.Fsmount(context, unix.FSMOUNT_CLOEXEC, inert)
	if err != nil {
		return fmt.Errorf("mounting the snapshot's overlay: %w", err)
	}
	defer func() { _ = unix.Close(root) }()
	// With the dot, the path names a folder even to a reader that follows no link.
	return read(fmt.Sprintf("/proc/self/fd/%d/.", root))
}

// measureIfSmall adds up the files of a folder that nothing changes. If they are many, it returns the largest number.
func measureIfSmall(dir string) int64 {
	var total int64
	left := measuredFiles
	for pending := []string{dir}; len(pending) > 0; pending = pending[1:] {
		folder, err := os.Open(pending[0])
		if err != nil {
			return math.MaxInt64
		}
		entries, err := folder.Readdir(left + 1)
		_ = folder.Close()
		if left -= len(entries); left < 0 || err != nil && !errors.Is(err, io.EOF) {
			return math.MaxInt64
		}
		for _, entry := range entries {
			total += entry.Sys().(*syscall.Stat_t).Blocks * 512
			if entry.IsDir() {
				pending = append(pending, filepath.Join(pending[0], entry.Name()))
			}
		}
	}
	return total
}
