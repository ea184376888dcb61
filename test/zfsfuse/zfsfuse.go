//go:build linux

// Package zfsfuse gives tests real ZFS on Linux, through Debian's zfs-fuse. It works only under
// hack/isolate, whose private /run gives each test package a daemon of its own. It is not offered to other programs.
//
//	server, err := zfsfuse.Start()
//	defer server.Close()
//	pool, err := server.NewPool(256 << 20)
//	config.Dataset = pool.Name + "/coppice"
//	disks, err := zfs.Open(config)
//	driver, err := freebsd.New(config, host, zfsfuse.FolderImages(disks.Images(), root), disks)
package zfsfuse

import (
	"bytes"
	_ "embed"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"coppice.dev/coppice/hostdriver"
)

//go:embed zfs.sh
var shim []byte

// lockVariable names the file on which changes take turns.
const lockVariable = "ZFSFUSE_LOCK"

// Server is a running zfs-fuse. A process can have one at a time.
type Server struct {
	dir    string
	daemon *exec.Cmd
	output bytes.Buffer
	ended  chan struct{}
	path   string
}

// Start runs the daemon with any further flags, and puts a zfs that go-zfs can use first in this process's PATH.
func Start(flags ...string) (*Server, error) {
	if os.Getenv("COPPICE_ISOLATED") != "1" {
		return nil, errors.New("this mounts file systems, so it runs only under hack/isolate: use hack/test")
	}
	tool, err := exec.LookPath("zfs")
	if err != nil {
		return nil, fmt.Errorf("%w: run `make test-deps`", err)
	}
	s := &Server{ended: make(chan struct{}), path: os.Getenv("PATH")}
	if s.dir, err = os.MkdirTemp("", "zfsfuse"); err != nil {
		return nil, err
	}
	// The machine's own settings and list of pools stay out of it.
	for _, dir := range []string{"/etc/zfs", "/var/lib/zfs"} {
		if err := unix.Mount("tmpfs", dir, "tmpfs", 0, "size=1m"); err != nil && !errors.Is(err, unix.ENOENT) {
			return nil, fmt.Errorf("hiding %s: %w", dir, err)
		}
	}
	// Each change of a dataset waits for several syncs of its pool's file, so those are in memory.
	if err := unix.Mount("tmpfs", s.dir, "tmpfs", 0, "mode=700"); err != nil {
		return nil, err
	}
	if err := errors.Join(
		os.WriteFile(filepath.Join(s.dir, "zfs"), shim, 0o700),
		os.Setenv("ZFSFUSE_ZFS", tool), os.Setenv("ZFSFUSE_LOG", s.log()), os.Setenv(lockVariable, filepath.Join(s.dir, "lock")),
		os.Setenv("PATH", s.dir+":"+s.path),
	); err != nil {
		return nil, err
	}
	// Without default_permissions, nothing checks a user's access to a file.
	s.daemon = exec.Command("zfs-fuse", "--no-daemon", "--no-kstat-mount", "--max-arc-size", "128",
		"--fuse-attr-timeout", "1", "--fuse-entry-timeout", "1", "--fuse-mount-options", "default_permissions")
	s.daemon.Args = append(s.daemon.Args, flags...)
	s.daemon.Stdout, s.daemon.Stderr = &s.output, &s.output
	s.daemon.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if err := s.daemon.Start(); err != nil {
		return nil, err
	}
	go func() {
		_ = s.daemon.Wait()
		close(s.ended)
	}()
	for deadline := time.After(time.Minute); ; {
		_, err := Run("zpool", "list")
		if err == nil {
			return s, nil
		}
		select {
		case <-s.ended:
			return nil, errors.Join(fmt.Errorf("zfs-fuse ended: %s", &s.output), s.Close())
		case <-deadline:
			return nil, errors.Join(err, s.Close())
		case <-time.After(10 * time.Millisecond):
		}
	}
}

// Close kills the daemon and removes the files of its pools. What is still mounted goes with the namespace.
func (s *Server) Close() error {
	_ = s.daemon.Process.Kill()
	<-s.ended
	return errors.Join(os.Setenv("PATH", s.path), unix.Unmount(s.dir, unix.MNT_DETACH), os.RemoveAll(s.dir))
}

func (s *Server) log() string { return filepath.Join(s.dir, "commands") }

// Commands returns the arguments of each run of zfs since the last call.
func (s *Server) Commands() ([][]string, error) {
	text, err := os.ReadFile(s.log())
	if errors.Is(err, os.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	var commands [][]string
	for line := range strings.SplitSeq(strings.TrimSuffix(string(text), "\x00\x00"), "\x00\x00") {
		commands = append(commands, strings.Split(line, "\x00"))
	}
	return commands, os.Remove(s.log())
}

// HoldForced has each zfs destroy -f wait until release is called.
func (s *Server) HoldForced() (release func() error, err error) {
	mark := s.log() + ".hold"
	return func() error { return os.Remove(mark) }, os.WriteFile(mark, nil, 0o600)
}

// Pool is a pool in a sparse file. Its top is not mounted.
type Pool struct {
	Name, File string
}

// NewPool makes a pool of at least 64 MiB.
func (s *Server) NewPool(size int64) (Pool, error) {
	name := "test" + string(hostdriver.NewID())
	pool := Pool{Name: name, File: filepath.Join(s.dir, name)}
	if err := errors.Join(os.WriteFile(pool.File, nil, 0o600), os.Truncate(pool.File, size)); err != nil {
		return Pool{}, err
	}
	_, err := Run("zpool", "create", "-o", "cachefile=none", "-m", "none", pool.Name, pool.File)
	return pool, err
}

// Destroy removes the pool with all that is in it.
func (p Pool) Destroy() error {
	var err error
	// The daemon lets go of a file system a moment after it is unmounted.
	for range 100 {
		if _, err = Run("zpool", "destroy", "-f", p.Name); err == nil {
			return os.Remove(p.File)
		}
		time.Sleep(20 * time.Millisecond)
	}
	return err
}

// Run runs a tool, and returns its trimmed output.
func Run(command ...string) (string, error) {
	if command[0] == "zpool" {
		command = append([]string{"flock", "--close", os.Getenv(lockVariable), "timeout", "-s", "KILL", "60"}, command...)
	}
	out, err := exec.Command(command[0], command[1:]...).CombinedOutput()
	if err != nil {
		err = fmt.Errorf("%s: %w: %s", strings.Join(command, " "), err, out)
	}
	return strings.TrimSpace(string(out)), err
}
