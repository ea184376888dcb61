package bucket

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/google/renameio/v2"
)

const (
	// startTimeout is long because rclone asks the bucket about each unsent file before it mounts.
	startTimeout = 15 * time.Minute
	stopTimeout  = 30 * time.Second
	waitInterval = 10 * time.Millisecond
)

// The entries of a Mount's folder. rclone adds two: see cache.go.
const (
	lockFile   = "lock"
	runFile    = "run.json"
	configFile = "rclone.conf"
	logFile    = "log"
)

// Spec says what to mount.
type Spec struct {
	Place    Place
	Keys     Keys
	ReadOnly bool
}

// Check refuses a spec that is mistyped.
func (s Spec) Check() error { return cmp.Or(s.Place.Check(), s.Keys.Check()) }

// digest tells specs apart without keeping their keys.
func (s Spec) digest(salt string) string {
	keys := s.Keys.trimmed()
	return fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(nil, "%q %q %q %q %t", salt, s.Place, keys.AccessKey, keys.SecretKey, s.ReadOnly)))
}

// Mount is one rclone, which outlives the process that starts it. All that is known of it is in its
// folder, so a later process takes it over by naming that. Only one caller may start and stop it.
type Mount struct {
	// Dir is absolute. Its last element is unique on the host.
	Dir string
}

// run is the record of an rclone that has mounted.
type run struct {
	Point  string `json:"point"`
	Digest string `json:"digest"`
}

func (m Mount) path(name string) string { return filepath.Join(m.Dir, name) }

// pointPrefix lies outside the data folder, where a recursive removal would empty the bucket.
func (m Mount) pointPrefix() string { return filepath.Join(pointsDir, filepath.Base(m.Dir)+"-") }

// current never waits for rclone or the bucket.
func (m Mount) current() (r run, working bool) {
	text, err := os.ReadFile(m.path(runFile))
	if err != nil || json.Unmarshal(text, &r) != nil {
		return run{}, false
	}
	if _, runs := m.process(); !runs || !mounted(r.Point) {
		return run{}, false
	}
	return r, true
}

// Point is where the bucket is mounted, or empty if it is not. Each Start has another.
func (m Mount) Point() string {
	r, _ := m.current()
	return r.Point
}

// Serves reports whether the bucket is mounted with this spec.
func (m Mount) Serves(spec Spec) bool {
	r, working := m.current()
	return working && r.Digest == spec.digest(r.Point)
}

// Start replaces any rclone with one that keeps unsent files in the folder cache, and sends those that are there.
func (m Mount) Start(ctx context.Context, spec Spec, cache string, reached func(step string)) (err error) {
	if err := cmp.Or(spec.Check(), CheckHost()); err != nil {
		return err
	}
	if err := m.Stop(ctx); err != nil {
		return err
	}
	defer func() {
		if err != nil {
			err = errors.Join(err, m.Stop(context.WithoutCancel(ctx)))
		}
	}()
	point := m.pointPrefix() + rand.Text()[:8]
	if err := errors.Join(os.MkdirAll(m.Dir, 0o700), os.MkdirAll(point, 0o700)); err != nil {
		return err
	}
	if err := m.prepareCache(ctx, spec, cache); err != nil {
		return err
	}
	if err := os.WriteFile(m.path(configFile), spec.rcloneConfig(), 0o600); err != nil {
		return err
	}
	reached("prepare bucket")
	exited, err := m.launch(spec, point)
	if err != nil {
		return err
	}
	reached("start rclone")
	if err := await(ctx, startTimeout, func() bool { return mounted(point) || exited.Err() != nil }); err != nil {
		return fmt.Errorf("waiting for rclone to mount: %w", err)
	}
	if err := m.startFailure(spec.Keys, point, context.Cause(exited)); err != nil {
		return err
	}
	text, _ := json.Marshal(run{Point: point, Digest: spec.digest(point)})
	// rclone has read the keys, and needs them on no disk.
	if err := errors.Join(os.Remove(m.path(configFile)), renameio.WriteFile(m.path(runFile), text, 0o600)); err != nil {
		return err
	}
	reached("mount bucket")
	return nil
}

// Stop ends rclone, which fails every call that waits for it, and keeps the unsent files. It works from any state.
func (m Mount) Stop(ctx context.Context) error {
	for _, name := range []string{runFile, configFile} {
		if err := os.Remove(m.path(name)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	if pid, runs := m.process(); runs {
		if pid <= 0 {
			return errors.New("a bucket's rclone runs in another PID namespace than this process: start it in that one")
		}
		// On a gentler signal it would wait for the bucket, and save no more.
		_ = syscall.Kill(pid, syscall.SIGKILL)
		if err := await(ctx, stopTimeout, func() bool { _, runs := m.process(); return !runs }); err != nil {
			return fmt.Errorf("waiting for rclone to end: %w", err)
		}
	}
	_ = m.Prune()
	return nil
}

// Prune unmounts what earlier runs left. FreeBSD refuses while a jail still shows one.
func (m Mount) Prune() error {
	current := m.Point()
	points, err := filepath.Glob(m.pointPrefix() + "*")
	for _, point := range points {
		if point == current {
			continue
		}
		// It may not be mounted. If it stays so, the removal fails.
		_ = unmount(point)
		if rmdirErr := syscall.Rmdir(point); rmdirErr != nil {
			err = &fs.PathError{Op: "unmount", Path: point, Err: rmdirErr}
		}
	}
	return err
}

// Remove stops the mount and forgets which files are unsent. Their bytes stay in the cache.
func (m Mount) Remove(ctx context.Context) error {
	if err := errors.Join(m.Stop(ctx), m.Prune()); err != nil {
		return err
	}
	return os.RemoveAll(m.Dir)
}

func await(ctx context.Context, limit time.Duration, done func() bool) error {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	for !done() {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(waitInterval):
		}
	}
	return nil
}
