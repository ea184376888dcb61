package faults

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"coppice.dev/coppice/hostdriver"
	"coppice.dev/coppice/hostdriver/conformance"
	"coppice.dev/coppice/hostdriver/zfs"
	"coppice.dev/coppice/test/zfsfuse"
)

const zfsQuota = 16 << 20

// zfsHost is an installation in a pool of its own.
type zfsHost struct {
	t      *testing.T
	pool   zfsfuse.Pool
	config hostdriver.Config
	source string
	image  string
	zfsStore
}

type zfsStore struct {
	*zfs.Disks
	images hostdriver.Images
}

func (s zfsStore) Images() hostdriver.Images   { return s.images }
func (s zfsStore) Storage() hostdriver.Storage { return s.Disks }
func (s zfsStore) Close() error                { return nil }

func (h *zfsHost) check(err error) {
	h.t.Helper()
	if err != nil {
		h.t.Fatal(err)
	}
}

func (h *zfsHost) tool(command ...string) string {
	h.t.Helper()
	out, err := zfsfuse.Run(command...)
	h.check(err)
	return out
}

func (h *zfsHost) open() (conformance.Store, error) {
	disks, err := zfs.Open(h.config)
	h.check(err)
	h.zfsStore = zfsStore{disks, zfsfuse.FolderImages(disks.Images(), h.source)}
	return h.zfsStore, nil
}

// restart does what the daemon does when it starts.
func (h *zfsHost) restart() {
	h.t.Helper()
	_, _ = h.open()
	_, err := h.Maintain(h.t.Context())
	h.check(err)
}

func (h *zfsHost) build() {
	image, err := h.images.Build(h.t.Context(), "base", nil)
	h.check(err)
	h.image = image.Digest
}

func newZFSHost(t *testing.T, server *zfsfuse.Server) *zfsHost {
	h := &zfsHost{t: t, source: t.TempDir()}
	dir := t.TempDir()
	var err error
	h.pool, err = server.NewPool(512 << 20)
	h.check(err)
	t.Cleanup(func() { h.check(h.pool.Destroy()) })
	h.config = hostdriver.Config{Installation: hostdriver.NewID(), Dir: dir, ImageDir: filepath.Join(dir, "images"), Dataset: h.pool.Name + "/coppice"}
	h.leaveNote(h.source, "")
	h.check(os.Rename(filepath.Join(h.source, "note"), filepath.Join(h.source, "base")))
	h.restart()
	h.build()
	return h
}

func (h *zfsHost) leaveNote(folder, text string) {
	h.check(os.WriteFile(filepath.Join(folder, "note"), []byte(text), 0o600))
}

func (h *zfsHost) create(id hostdriver.ID) string {
	disk, err := h.Create(h.t.Context(), id, h.image, zfsQuota)
	h.check(err)
	return disk.Path
}

func (h *zfsHost) fork(id, snapshot hostdriver.ID) string {
	disk, err := h.Snapshots().Clone(h.t.Context(), id, snapshot, h.image, zfsQuota)
	h.check(err)
	return disk.Path
}

func (h *zfsHost) used() int64 {
	used, err := strconv.ParseInt(h.tool("zfs", "get", "-Hp", "-o", "value", "used", h.config.Dataset+"/"+string(h.config.Installation)+"/disks"), 10, 64)
	h.check(err)
	return used
}

func (h *zfsHost) requireNoDatasetsBeneath(part string) {
	h.t.Helper()
	if all := h.tool("zfs", "list", "-Hr", "-t", "all", "-o", "name", h.pool.Name); strings.Contains(all, part) {
		h.t.Fatalf("these are left:\n%s", all)
	}
}

func (h *zfsHost) report(result conformance.Result) {
	if result.Err != nil {
		h.t.Errorf("%s: %v", result.Name, result.Err)
	}
}

// TestZFS is one test, because a process can have only one zfs-fuse at a time.
func TestZFS(t *testing.T) {
	server, err := zfsfuse.Start("--enable-xattr")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := server.Close(); err != nil {
			t.Error(err)
		}
	})
	t.Run("the last of many forks takes the same commands as the first", func(t *testing.T) { zfsManyForks(newZFSHost(t, server), server) })
	parallel := func(name string, run func(*zfsHost)) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			run(newZFSHost(t, server))
		})
	}
	parallel("forks of forks keep their files and attributes, and all go with the last", zfsGenerations)
	for seed := range uint64(2) {
		parallel(fmt.Sprint("a long run from seed ", seed+2, " keeps each survivor's files and leaves nothing"), func(h *zfsHost) {
			h.check(conformance.RunRandom(h.t.Context(), h.open, h.image, seed+2, 80, h.report))
			h.requireNoDatasetsBeneath("/disks/")
		})
	}
	parallel("a crash at any step of a build leaves a whole image or none", zfsCrashInBuild)
	parallel("a crash at any step of a commit leaves a whole image or none", zfsCrashInCommit)
	parallel("the next build finishes an image's removal, with its origins", zfsCrashInRemovalOfOrigins)
	for name, change := range zfsChanges {
		parallel("a crash at any step leaves it whole or not at all: "+name, func(h *zfsHost) { zfsCrashIn(h, change) })
	}
}

func zfsManyForks(h *zfsHost, server *zfsfuse.Server) {
	// With 500 mounts, zfs-fuse takes minutes and may stop answering.
	const forks = 60
	ctx, source, snapshot := h.t.Context(), hostdriver.NewID(), hostdriver.NewID()
	h.leaveNote(h.create(source), "shared")
	h.check(h.Snapshots().Take(ctx, snapshot, source))
	commandsOf := func(work func()) string {
		_, _ = server.Commands()
		work()
		commands, err := server.Commands()
		h.check(err)
		var verbs []string
		for _, command := range commands {
			verbs = append(verbs, command[0])
		}
		return strings.Join(verbs, " ")
	}
	var first string
	for n := range forks {
		if took := commandsOf(func() { h.fork(hostdriver.NewID(), snapshot) }); n == 0 {
			first = took
		} else if took != first {
			h.t.Fatalf("fork %d took %q, and the first %q", n, took, first)
		}
	}
	if used := h.used(); used > forks<<20 || first == "" {
		h.t.Errorf("the forks hold %d bytes, and each took %q", used, first)
	}
	h.check(h.Destroy(ctx, source))
	h.check(h.Snapshots().Destroy(ctx, snapshot))
	h.restart()
	ids, err := h.List(ctx)
	if err != nil || len(ids) != forks {
		h.t.Fatalf("%d forks are listed: %v", len(ids), err)
	}
	for _, id := range ids {
		if note, err := os.ReadFile(filepath.Join(h.config.Dir, "zfs", "disks", string(id), "note")); string(note) != "shared" {
			h.t.Fatalf("a fork has %q, %v", note, err)
		}
	}
	for _, id := range ids {
		h.check(h.Destroy(ctx, id))
	}
	h.requireNoDatasetsBeneath("/disks/")
}

func zfsGenerations(h *zfsHost) {
	const generations = 30
	ctx, id, empty := h.t.Context(), hostdriver.NewID(), h.used()
	root := h.create(id)
	for n := range generations {
		file := filepath.Join(root, strconv.Itoa(n))
		h.check(os.WriteFile(file, make([]byte, 64<<10), 0o600))
		h.check(unix.Setxattr(file, "user.generation", []byte(strconv.Itoa(n)), 0))
		parent, snapshot := id, hostdriver.NewID()
		h.check(h.Snapshots().Take(ctx, snapshot, parent))
		id = hostdriver.NewID()
		root = h.fork(id, snapshot)
		h.check(h.Destroy(ctx, parent))
		h.check(h.Snapshots().Destroy(ctx, snapshot))
	}
	for n := range generations {
		value := make([]byte, 8)
		size, err := unix.Getxattr(filepath.Join(root, strconv.Itoa(n)), "user.generation", value)
		if err != nil || string(value[:size]) != strconv.Itoa(n) {
			h.t.Fatalf("the attribute of generation %d reads %q, %v", n, value, err)
		}
	}
	h.restart()
	h.check(h.Destroy(ctx, id))
	h.requireNoDatasetsBeneath("/disks/")
	if left := h.used() - empty; left > 128<<10 {
		h.t.Errorf("%d bytes are left", left)
	}
}
