//go:build linux

package images

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"coppice.dev/coppice/hostdriver"
)

const systemPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// build is one run of a recipe.
type build struct {
	recipe   recipe
	progress io.Writer
	lock     *os.File
	// scratch holds the image, and the host's apt settings that must stay out of it.
	scratch string
}

func (b *build) image() string { return filepath.Join(b.scratch, "image") }
func (b *build) root() string  { return filepath.Join(b.image(), rootFolder) }

// Build makes an image from a recipe. Builds in one folder take turns.
func (s *Store) Build(ctx context.Context, builtin string, progress io.Writer) (hostdriver.Image, error) {
	recipe, known := recipes[builtin]
	if !known {
		return hostdriver.Image{}, fmt.Errorf("built-in template %q is %w, which has: %s", builtin, hostdriver.ErrUnsupported, strings.Join(s.Builtins(), ", "))
	}
	if os.Geteuid() != 0 {
		return hostdriver.Image{}, errors.New("only root can build a template")
	}
	if progress == nil {
		progress = io.Discard
	}
	if recipe.onBase {
		return s.buildOnBase(ctx, builtin, progress)
	}
	for _, check := range Checks() {
		if check.Problem != "" {
			return hostdriver.Image{}, fmt.Errorf("%s; to fix it: %s", check.Problem, check.Fix)
		}
	}
	return s.buildInTurn(ctx, recipe, progress, func(b *build) (string, record, error) { return b.run(ctx, builtin) })
}

// buildInTurn publishes what fill leaves in a build's image folder, under the name that it returns.
func (s *Store) buildInTurn(ctx context.Context, recipe recipe, progress io.Writer, fill func(*build) (string, record, error)) (hostdriver.Image, error) {
	lock, err := s.lockBuilds(ctx, progress)
	if err != nil {
		return hostdriver.Image{}, err
	}
	defer func() { _ = lock.Close() }()
	if err := s.clearScratch(); err != nil {
		return hostdriver.Image{}, err
	}
	if err := s.checkRoom(recipe.room); err != nil {
		return hostdriver.Image{}, err
	}

	b := &build{recipe: recipe, progress: progress, lock: lock, scratch: s.scratchPath()}
	defer func() { _ = os.RemoveAll(b.scratch) }()
	name, r, err := fill(b)
	if ctx.Err() != nil {
		return hostdriver.Image{}, ctx.Err()
	} else if err != nil {
		return hostdriver.Image{}, err
	}
	if err := s.publish(b.image(), name, lock, progress); err != nil {
		return hostdriver.Image{}, err
	}
	return r.image(name), nil
}

func (s *Store) lockBuilds(ctx context.Context, progress io.Writer) (*os.File, error) {
	dir, err := os.Open(s.dir)
	if err != nil {
		return nil, err
	}
	// A blocking flock could not be cancelled.
	for waited := false; ; waited = true {
		err := unix.Flock(int(dir.Fd()), unix.LOCK_EX|unix.LOCK_NB)
		if err == nil {
			return dir, nil
		} else if !errors.Is(err, unix.EWOULDBLOCK) {
			return nil, errors.Join(fmt.Errorf("locking %s: %w", s.dir, err), dir.Close())
		}
		if !waited {
			say(progress, "waiting for another build")
		}
		select {
		case <-ctx.Done():
			return nil, errors.Join(ctx.Err(), dir.Close())
		case <-time.After(200 * time.Millisecond):
		}
	}
}

func (s *Store) clearScratch() error {
	entries, err := os.ReadDir(s.dir)
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), scratchPrefix) {
			err = errors.Join(err, os.RemoveAll(filepath.Join(s.dir, entry.Name())))
		}
	}
	return err
}

func (s *Store) freeRoom() (uint64, error) {
	var stat unix.Statfs_t
	if err := unix.Statfs(s.dir, &stat); err != nil {
		return 0, fmt.Errorf("measuring %s: %w", s.dir, err)
	}
	return stat.Bavail * uint64(stat.Bsize), nil
}

func (s *Store) checkRoom(needed uint64) error {
	free, err := s.freeRoom()
	if err != nil {
		return err
	}
	if free < needed {
		return fmt.Errorf("%w: the build needs %d MiB in %s, which has %d MiB free", hostdriver.ErrFull, needed>>20, s.dir, free>>20)
	}
	return nil
}

// run fills the image folder and returns the name that it should get.
func (b *build) run(ctx context.Context, builtin string) (string, record, error) {
	r := record{Builtin: builtin, Recipe: b.recipe.digest()}
	if err := os.MkdirAll(b.root(), 0o700); err != nil {
		return "", r, err
	}
	if err := os.Chmod(b.root(), 0o755); err != nil {
		return "", r, err
	}
	codename, err := debianCodename(osRelease)
	if err != nil {
		return "", r, err
	}
	say(b.progress, "building %s from this host's Debian %s sources", builtin, codename)
	apt, err := askApt(ctx, codename, b.scratch)
	if err != nil {
		return "", r, err
	}
	sources, err := apt.imageSources()
	if err != nil {
		return "", r, err
	}
	if err := b.bootstrap(ctx, apt); err != nil {
		return "", r, err
	}
	say(b.progress, "setting up users and tools")
	if err := b.setUp(ctx, sources, apt.imageSettings()); err != nil {
		return "", r, err
	}
	if r.Packages, err = b.installed(ctx); err != nil {
		return "", r, err
	}
	r.Built = time.Now().UTC()
	data, err := json.MarshalIndent(r, "", "  ")
	if err != nil {
		return "", r, err
	}
	name := hashOf(builtin, r.Recipe, r.Packages, sources, apt.imageSettings())
	return name, r, os.WriteFile(filepath.Join(b.image(), recordFile), data, 0o600)
}

func (b *build) bootstrap(ctx context.Context, apt hostApt) error {
	// Files, since anyone on the host can read a command line.
	sources, settings := filepath.Join(b.scratch, "sources.list"), filepath.Join(b.scratch, "apt.conf")
	if err := errors.Join(
		os.WriteFile(sources, []byte(apt.buildSources()), 0o600),
		os.WriteFile(settings, []byte(strings.Join(apt.settings, "\n")+"\n"), 0o600),
	); err != nil {
		return err
	}
	env := []string{"PATH=" + os.Getenv("PATH") + ":" + systemPath}
	for _, name := range []string{"http_proxy", "https_proxy", "no_proxy"} {
		if value, ok := os.LookupEnv(name); ok {
			env = append(env, name+"="+value)
		}
	}
	argv := []string{
		"mmdebstrap", "--verbose", "--mode=root", "--format=directory", "--variant=apt",
		"--include=" + strings.Join(b.recipe.packages, ","), "--aptopt=" + settings,
	}
	for _, option := range b.recipe.dpkgOptions {
		argv = append(argv, "--dpkgopt="+option)
	}
	return b.runContained(ctx, env, append(argv, apt.codename, b.root(), sources)...)
}

// setUp swaps the build's apt files, which may hold secrets, for the image's own, and runs the recipe's script.
func (b *build) setUp(ctx context.Context, sources, settings string) error {
	const swap = `set -e
		rm -f /etc/apt/apt.conf.d/99mmdebstrap /etc/apt/sources.list.d/*
		printf %s "$1" >/etc/apt/sources.list
		printf %s "$2" >/etc/apt/apt.conf.d/50mirror
		exec sh -c "$3"`
	return b.runContained(ctx, []string{"PATH=" + systemPath},
		"chroot", b.root(), "/bin/sh", "-c", swap, "sh", sources, settings, b.recipe.setup)
}

func (b *build) installed(ctx context.Context) (map[string]string, error) {
	out, err := output(ctx, "dpkg-query", "--admindir", filepath.Join(b.root(), "var/lib/dpkg"), "--show")
	packages := map[string]string{}
	for line := range strings.Lines(out) {
		name, version, _ := strings.Cut(strings.TrimSpace(line), "\t")
		packages[name] = version
	}
	return packages, err
}

func finished(entry string) bool {
	_, err := os.Stat(filepath.Join(entry, recordFile))
	return err == nil
}

func (s *Store) publish(image, name string, lock *os.File, progress io.Writer) error {
	entry := filepath.Join(s.dir, name)
	if finished(entry) {
		return nil // the same image, on which sandboxes may be running
	}
	say(progress, "writing the image to disk")
	if err := unix.Syncfs(int(lock.Fd())); err != nil {
		return fmt.Errorf("syncing %s: %w", s.dir, err)
	}
	s.naming.Lock()
	defer s.naming.Unlock()
	if !finished(entry) {
		// A link whose image is gone may hold the name.
		if err := os.RemoveAll(entry); err != nil {
			return err
		}
		if err := os.Rename(image, entry); err != nil && !finished(entry) {
			return err
		}
	}
	return s.syncNames()
}
