package zfs

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/google/renameio/v2"
	"golang.org/x/sys/unix"

	"coppice.dev/coppice/hostdriver"
)

const (
	// scratchPrefix starts the folder of a build that has not ended.
	scratchPrefix = ".scratch-"
	lockFile      = ".lock"
)

// Draft is an image that is being built.
type Draft struct {
	// Root is an empty file system that becomes the image. A mount on its /dev is removed when the build ends.
	Root string
	// Scratch is a folder for what must stay out of the image.
	Scratch string
	// Lock makes the next build wait for each process that inherits it.
	Lock *os.File

	dataset string
}

// Add makes an image of what fill leaves in a draft, given room free bytes. fill returns the record, with its
// digest. Builds in one folder take turns, and each first clears what a crash left.
func (i *Images) Add(ctx context.Context, room int64, progress io.Writer, fill func(Draft) (Record, error)) (Record, error) {
	return i.add(ctx, "", room, progress, fill)
}

// Borrow lends a draft that takes at most quota bytes, and half the pool's free space, and makes no image of it.
func (i *Images) Borrow(ctx context.Context, quota int64, progress io.Writer, work func(Draft) error) error {
	done := false
	_, err := i.Add(ctx, 0, progress, func(draft Draft) (Record, error) {
		has, err := get(ctx, draft.dataset, "available")
		if err == nil {
			_, err = limit(ctx, draft.dataset, max(min(quota, has.number("available")/2), 1))
		}
		if err == nil {
			err = work(draft)
		}
		done = err == nil
		return Record{}, cmp.Or(err, errors.New("the draft was only borrowed"))
	})
	if done {
		// The next build clears what could not be cleared now.
		return nil
	}
	return err
}

// add starts the draft as a clone of origin, unless that is "".
func (i *Images) add(ctx context.Context, origin string, room int64, progress io.Writer, fill func(Draft) (Record, error)) (Record, error) {
	above, err := i.parent.establish(ctx)
	if err != nil {
		return Record{}, err
	}
	lock, err := i.lock(ctx, progress)
	if err != nil {
		return Record{}, err
	}
	defer func() { _ = lock.Close() }()
	shelf, err := i.establishShelf(above)
	if err != nil {
		return Record{}, err
	}
	if err := i.clear(ctx, shelf); err != nil {
		return Record{}, err
	}
	if has, err := get(ctx, shelf, "available"); err != nil {
		return Record{}, err
	} else if free := has.number("available"); free < room {
		return Record{}, fmt.Errorf("%w: the build needs %d MiB in the ZFS pool %s, which has %d MiB free", hostdriver.ErrFull, room>>20, poolOf(shelf), free>>20)
	}
	record, err := i.build(ctx, shelf, origin, lock, fill)
	return record, errors.Join(err, i.clear(context.WithoutCancel(ctx), shelf))
}

func (i *Images) build(ctx context.Context, shelf, origin string, lock *os.File, fill func(Draft) (Record, error)) (Record, error) {
	id := string(hostdriver.NewID())
	dataset, folder := shelf+"/"+id, filepath.Join(i.config.ImageDir, scratchPrefix+id)
	draft := Draft{Root: filepath.Join(folder, "root"), Scratch: filepath.Join(folder, "scratch"), Lock: lock, dataset: dataset}
	if err := os.MkdirAll(draft.Scratch, 0o700); err != nil {
		return Record{}, err
	}
	settings := rootSettings(draft.Root)
	settings[buildProperty] = id
	var err error
	if origin == "" {
		err = create(dataset, settings)
	} else {
		_, err = clone(origin, dataset, settings)
	}
	if err != nil {
		return Record{}, err
	}
	i.config.Reached("create draft")
	if _, err := mount(ctx, dataset, draft.Root); err != nil {
		return Record{}, err
	}
	if err := os.Chmod(draft.Root, 0o755); err != nil {
		return Record{}, err
	}
	record, err := fill(draft)
	if ctx.Err() != nil {
		return Record{}, context.Cause(ctx)
	} else if err != nil {
		return Record{}, err
	}
	i.config.Reached("fill draft")
	if _, ok := i.entry(record.Digest); !ok {
		return Record{}, fmt.Errorf("%q is not a digest", record.Digest)
	}
	if same, err := i.record(record.Digest); err == nil {
		// Sandboxes may be running on it.
		if found, err := exists(ctx, same); err != nil || found {
			return same, err
		}
	}
	if err := i.seal(ctx, dataset, draft.Root); err != nil {
		return Record{}, err
	}
	record.Snapshot, record.Built = dataset+"@"+snapshotName, time.Now().UTC()
	return record, i.publish(record, draft.Scratch)
}

// seal unmounts a draft for good, and takes its snapshot.
func (i *Images) seal(ctx context.Context, dataset, root string) error {
	if err := unmountDevices(root); err != nil {
		return err
	}
	if err := whileBusy(ctx, func(bool) error { return set(dataset, "mountpoint", "none") }); err != nil {
		return err
	}
	i.config.Reached("unmount draft")
	if _, err := filesystem(dataset).Snapshot(snapshotName, false); err != nil {
		return plain(err)
	}
	i.config.Reached("snapshot draft")
	return nil
}

// publish makes the image appear, by one rename.
func (i *Images) publish(record Record, scratch string) error {
	data, err := json.MarshalIndent(record, "", "  ")
	if err != nil {
		return err
	}
	staged, err := os.MkdirTemp(scratch, "")
	if err != nil {
		return err
	}
	if err := renameio.WriteFile(filepath.Join(staged, recordFile), data, 0o600, renameio.WithTempDir(staged)); err != nil {
		return err
	}
	entry, _ := i.entry(record.Digest)
	// A link whose image is gone may hold the name.
	if err := errors.Join(syncNames(staged), os.RemoveAll(entry)); err != nil {
		return err
	}
	if err := os.Rename(staged, entry); err != nil {
		return err
	}
	i.config.Reached("publish image")
	return syncNames(i.config.ImageDir)
}

func (i *Images) lock(ctx context.Context, progress io.Writer) (*os.File, error) {
	if err := os.MkdirAll(i.config.ImageDir, 0o700); err != nil {
		return nil, err
	}
	// A file, because FreeBSD may refuse chroot to a process that holds a folder open.
	file, err := os.OpenFile(filepath.Join(i.config.ImageDir, lockFile), os.O_RDONLY|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	// A blocking flock could not be cancelled.
	for waited := false; ; waited = true {
		err := unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB)
		if err == nil {
			return file, nil
		} else if !errors.Is(err, unix.EWOULDBLOCK) {
			return nil, errors.Join(fmt.Errorf("locking %s: %w", file.Name(), err), file.Close())
		}
		if !waited && progress != nil {
			_, _ = fmt.Fprintln(progress, "waiting for another build")
		}
		select {
		case <-ctx.Done():
			return nil, errors.Join(context.Cause(ctx), file.Close())
		case <-time.After(200 * time.Millisecond):
		}
	}
}

// establishShelf returns the folder's dataset. It has an id of its own, since a self-test may build for an installation that is yet to be.
func (i *Images) establishShelf(above string) (string, error) {
	shelf, err := readShelf(i.config.ImageDir)
	if err != nil {
		return "", err
	}
	if shelf == "" {
		shelf = above + "/images-" + string(hostdriver.NewID())
		if err := writeDataset(i.config.ImageDir, shelf); err != nil {
			return "", err
		}
		i.config.Reached("record image dataset")
	}
	if err := create(shelf, properties{"mountpoint": "none", imageDirProperty: i.config.ImageDir}); err != nil {
		return "", err
	}
	i.config.Reached("create image dataset")
	return shelf, nil
}
