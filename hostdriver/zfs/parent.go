package zfs

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"strings"
	"sync"

	"github.com/google/renameio/v2"

	"coppice.dev/coppice/hostdriver"
)

// datasetFile records the parent in an installation's folder, and the images' own dataset in theirs.
const datasetFile = "dataset"

// longestParent leaves room in ZFS's 255 bytes for what goes beneath.
const longestParent = 180

// datasetName is stricter than ZFS: nothing in it can be read as an option, a snapshot, a list or a path.
var datasetName = regexp.MustCompile(`^[A-Za-z][\w.:-]*(/\w[\w.:-]*)*$`)

func checkParentName(name string) error {
	if !datasetName.MatchString(name) || len(name) > longestParent {
		return fmt.Errorf("%q cannot be the ZFS dataset: write POOL/NAME, in at most %d letters, digits and _.:-", name, longestParent)
	}
	return nil
}

func poolOf(dataset string) string {
	pool, _, _ := strings.Cut(dataset, "/")
	return pool
}

// problem is an error that one line or step mends.
type problem struct{ what, fix string }

func (p *problem) Error() string { return p.what + "; to fix it: " + p.fix }

// parent is the dataset above all of an installation's. Others may share it, so it is never removed.
type parent struct {
	config hostdriver.Config

	mu   sync.Mutex
	name string
}

// find returns the name and changes nothing.
func (p *parent) find(ctx context.Context) (string, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.name != "" {
		return p.name, nil
	}
	name, err := chooseParent(ctx, p.config)
	if err == nil {
		p.name = name
	}
	return name, err
}

// establish records the name, so that a purge can find all that follows, and then makes the dataset.
func (p *parent) establish(ctx context.Context) (string, error) {
	name, err := p.find(ctx)
	if err != nil {
		return "", err
	}
	exists, err := inspectParent(ctx, name)
	if err != nil {
		return "", err
	}
	if recorded, err := readDataset(p.config.Dir); err != nil {
		return "", err
	} else if recorded == "" {
		if err := writeDataset(p.config.Dir, name); err != nil {
			return "", err
		}
		p.config.Reached("record dataset")
	}
	if !exists {
		if err := create(name, properties{"mountpoint": "none"}); err != nil {
			return "", err
		}
		p.config.Reached("create parent dataset")
	}
	return name, nil
}

// readDataset returns "" if the folder records none.
func readDataset(dir string) (string, error) {
	file := filepath.Join(dir, datasetFile)
	text, err := os.ReadFile(file)
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	} else if err != nil {
		return "", err
	}
	name := strings.TrimSuffix(string(text), "\n")
	if !datasetName.MatchString(name) {
		return "", &problem{file + " does not hold a dataset's name", "restore that file"}
	}
	return name, nil
}

func writeDataset(dir, name string) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	if err := renameio.WriteFile(filepath.Join(dir, datasetFile), []byte(name+"\n"), 0o600, renameio.WithTempDir(dir)); err != nil {
		return err
	}
	return syncNames(dir)
}

func syncNames(dir string) error {
	folder, err := os.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(folder.Sync(), folder.Close())
}

func chooseParent(ctx context.Context, config hostdriver.Config) (string, error) {
	if config.Dataset != "" {
		if err := checkParentName(config.Dataset); err != nil {
			return "", err
		}
	}
	recorded, err := readDataset(config.Dir)
	if err != nil {
		return "", err
	}
	if recorded != "" {
		if config.Dataset != "" && config.Dataset != recorded {
			return "", &problem{fmt.Sprintf("this installation's disks are in %s, not %s", recorded, config.Dataset),
				"leave out --zfs-dataset, or purge the installation first"}
		}
		return recorded, nil
	}
	// A clone must be in its image's pool.
	ofImages, err := parentOfImages(config.ImageDir)
	switch {
	case err != nil:
		return "", err
	case config.Dataset != "" && ofImages != "" && poolOf(ofImages) != poolOf(config.Dataset):
		return "", &problem{fmt.Sprintf("the images in %s are in another pool than %s", config.ImageDir, config.Dataset),
			"pass --zfs-dataset " + ofImages + ", or use another data folder"}
	case config.Dataset != "":
		return config.Dataset, nil
	case ofImages != "":
		return ofImages, nil
	}
	pool, err := defaultPool(ctx, config.Dir)
	if err != nil {
		return "", err
	}
	return pool + "/coppice", checkParentName(pool + "/coppice")
}

// defaultPool is the one that holds dir, or would, or else the only one.
func defaultPool(ctx context.Context, dir string) (string, error) {
	rows, err := run(ctx, "zpool", "list", "-H", "-o", "name")
	if err != nil {
		return "", &problem{"ZFS does not answer: " + err.Error(), "sysrc zfs_enable=YES && service zfs start"}
	}
	switch len(rows) {
	case 0:
		return "", &problem{"this host has no ZFS pool", "sysrc zfs_enable=YES && truncate -s 20G /var/db/coppice.img && zpool create -m none coppice /var/db/coppice.img"}
	case 1:
		return rows[0][0], nil
	}
	if dir, err = realPath(dir); err != nil {
		return "", err
	}
	for !mounted(dir) && dir != filepath.Dir(dir) {
		dir = filepath.Dir(dir)
	}
	// zfs takes a path for the dataset that is mounted there, and fails for any other file system.
	if holder, err := run(ctx, "zfs", "list", "-H", "-o", "name", dir); err == nil && len(holder) == 1 {
		return poolOf(holder[0][0]), nil
	}
	return "", &problem{"this host has several ZFS pools, and the data folder is in none", "pass --zfs-dataset " + rows[0][0] + "/coppice, or the like in another pool"}
}

// requirePool keeps a pool that is away from being taken for lost datasets.
func requirePool(ctx context.Context, dataset string) error {
	pool := poolOf(dataset)
	_, err := get(ctx, pool, "type")
	if isMissing(err) {
		return &problem{"the ZFS pool " + pool + " is not imported", "zpool import " + pool}
	}
	return err
}

// inspectParent refuses a place where the parent cannot be, and reports whether it is there already.
func inspectParent(ctx context.Context, name string) (exists bool, err error) {
	if err := requirePool(ctx, name); err != nil {
		return false, err
	}
	pool := poolOf(name)
	boot, err := run(ctx, "zpool", "list", "-H", "-o", "bootfs", pool)
	if err != nil {
		return false, err
	}
	if len(boot) == 1 && inBootEnvironment(name, boot[0][0]) {
		return false, &problem{name + " is among the boot environments, which upgrades copy and roll back", "pass --zfs-dataset " + pool + "/coppice"}
	}
	if _, err = get(ctx, name, "type"); !isMissing(err) {
		return err == nil, err
	}
	if _, err = get(ctx, path.Dir(name), "type"); isMissing(err) {
		return false, &problem{path.Dir(name) + " does not exist", "zfs create -p " + path.Dir(name)}
	}
	return false, err
}

// inBootEnvironment follows bectl, for which each sibling of the boot file system is one.
func inBootEnvironment(name, bootfs string) bool {
	pool := poolOf(name)
	for _, top := range []string{pool + "/ROOT", bootfs, path.Dir(bootfs)} {
		if top != pool && strings.HasPrefix(name+"/", top+"/") {
			return true
		}
	}
	return false
}

// realPath resolves the links in as much of a path as exists, since ZFS mounts at real paths.
func realPath(name string) (string, error) {
	name, err := filepath.Abs(name)
	if err != nil {
		return "", err
	}
	resolved, err := filepath.EvalSymlinks(name)
	if errors.Is(err, fs.ErrNotExist) {
		resolved, err = realPath(filepath.Dir(name))
		resolved = filepath.Join(resolved, filepath.Base(name))
	}
	if err == nil && strings.ContainsFunc(resolved, func(r rune) bool { return r < ' ' }) {
		err = fmt.Errorf("ZFS cannot report a mount at %q: choose a data folder with no control character in its path", resolved)
	}
	return resolved, err
}
