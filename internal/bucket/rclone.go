package bucket

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"

	"github.com/minio/minio-go/v7/pkg/s3utils"
)

const (
	// LauncherName is the name under which the daemon's program must call Launch.
	LauncherName = "coppice-rclone"
	// remoteName is part of the cache's paths, so it never changes.
	remoteName = "bucket"
	// longestFile bounds the parts that rclone holds in memory, each a 10,000th of its file. Holes escape the cache's quota.
	longestFile = 512 << 30
)

// CheckHost says what the host lacks to mount a bucket.
func CheckHost() error {
	for _, program := range hostPrograms {
		if _, err := exec.LookPath(program); err != nil {
			return fmt.Errorf("%s is not installed", program)
		}
	}
	if _, err := os.Stat("/dev/fuse"); err != nil {
		return errors.New("/dev/fuse is missing")
	}
	return nil
}

// rcloneConfig is a file, because rclone moves its cache, and so forgets unsent files, when keys
// that come from variables or flags change. Check has made sure that no value has a line break.
func (s Spec) rcloneConfig() []byte {
	server, _ := s.Place.server()
	keys, provider := s.Keys.trimmed(), "Other"
	if s3utils.IsAmazonEndpoint(*server) {
		provider = "AWS"
	}
	return fmt.Appendf(nil, `[%s]
type = s3
provider = %s
env_auth = false
no_check_bucket = true
endpoint = %s
region = %s
access_key_id = """%s"""
secret_access_key = """%s"""
`, remoteName, provider, server, s.Place.region(server), keys.AccessKey, keys.SecretKey)
}

// rcloneArguments are all known to rclone 1.60, which Debian 12 has.
func (m Mount) rcloneArguments(spec Spec, point string) []string {
	return []string{
		"mount", "--config", m.path(configFile), "--cache-dir", m.Dir, "--devname", "coppice-bucket",
		"--use-json-log", "--log-level", "ERROR", fmt.Sprint("--read-only=", spec.ReadOnly),
		// The files' owner is nobody that a sandbox knows.
		"--allow-other", "--umask", "0",
		// A file stays in the cache only until shortly after it is sent.
		"--vfs-cache-mode", "writes", "--vfs-write-back", "1s", "--vfs-cache-max-age", "5s", "--vfs-cache-poll-interval", "5s",
		"--dir-cache-time", "1m", "--poll-interval", "0",
		// Otherwise a listing costs a request for each file, and each open file costs 16 MiB.
		"--use-server-modtime", "--buffer-size", "0",
		// A process that waits for rclone can be neither killed nor frozen.
		"--contimeout", "10s", "--timeout", "30s", "--low-level-retries", "2",
		"--", remoteName + ":" + spec.Place.Bucket + "/" + spec.Place.Key(""), point,
	}
}

// launch starts rclone in a session of its own. The context ends when it does.
func (m Mount) launch(spec Spec, point string) (context.Context, error) {
	self, selfErr := os.Executable()
	rclone, rcloneErr := exec.LookPath("rclone")
	if err := errors.Join(selfErr, rcloneErr); err != nil {
		return nil, err
	}
	log, err := os.OpenFile(m.path(logFile), os.O_WRONLY|os.O_CREATE|os.O_TRUNC|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	defer func() { _ = log.Close() }()
	cmd := &exec.Cmd{
		Path: self, Args: append([]string{LauncherName, m.path(lockFile), rclone}, m.rcloneArguments(spec, point)...),
		Dir: "/", Env: []string{"HOME=" + m.Dir}, Stdout: log, Stderr: log, SysProcAttr: &syscall.SysProcAttr{Setsid: true},
	}
	// Nothing else of the daemon's environment may lend it keys or options.
	for _, name := range []string{"PATH", "SSL_CERT_FILE", "SSL_CERT_DIR"} {
		if value, set := os.LookupEnv(name); set {
			cmd.Env = append(cmd.Env, name+"="+value)
		}
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	exited, exit := context.WithCancelCause(context.Background())
	go func() { exit(cmd.Wait()) }()
	return exited, nil
}

// Launch locks the file that its first argument names, and becomes the program that the others name.
// The lock lasts exactly as long as that program, and tells anybody its process id.
func Launch(args []string) error {
	if len(args) < 2 {
		return errors.New("only the daemon runs this")
	}
	lock, err := syscall.Open(args[0], syscall.O_RDWR|syscall.O_CREAT, 0o600)
	if err != nil {
		return err
	}
	if err := syscall.FcntlFlock(uintptr(lock), syscall.F_SETLK, &syscall.Flock_t{Type: syscall.F_WRLCK}); err != nil {
		return fmt.Errorf("another rclone has this cache: %w", err)
	}
	// Sandboxes decide what it holds, such as every empty folder. At the limit it ends, and is started again.
	if err := errors.Join(
		syscall.Setrlimit(memoryResource, &syscall.Rlimit{Cur: mostMemory, Max: mostMemory}),
		syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{Cur: longestFile, Max: longestFile}),
	); err != nil {
		return fmt.Errorf("limiting rclone: %w", err)
	}
	return syscall.Exec(args[1], args[1:], os.Environ())
}

func (m Mount) process() (pid int, runs bool) {
	file, err := os.Open(m.path(lockFile))
	if err != nil {
		return 0, false
	}
	defer func() { _ = file.Close() }()
	lock := syscall.Flock_t{Type: syscall.F_WRLCK}
	err = syscall.FcntlFlock(file.Fd(), syscall.F_GETLK, &lock)
	return int(lock.Pid), err == nil && lock.Type != syscall.F_UNLCK
}

// Refresh has rclone forget the listings that it keeps.
func (m Mount) Refresh() {
	if pid, runs := m.process(); runs && pid > 0 && m.Point() != "" {
		// It may have ended since.
		_ = syscall.Kill(pid, syscall.SIGHUP)
	}
}

// startFailure also covers an rclone that could not open its cache, and went on without.
func (m Mount) startFailure(keys Keys, point string, exit error) error {
	lines, _ := m.readLog(0)
	said := ""
	for _, line := range lines {
		said = keys.trimmed().redact(strings.ReplaceAll(line.Message, point, "its folder"))
		if strings.Contains(line.Message, "Failed to create vfs cache") {
			return fmt.Errorf("rclone cannot use its cache: %s", said)
		}
	}
	if exit != nil {
		return fmt.Errorf("rclone ended (%v): %s", exit, said)
	}
	return nil
}
