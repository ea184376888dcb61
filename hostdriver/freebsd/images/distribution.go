package images

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"time"
)

// The installer's own settings for a mirror's folder and a local one. Each holds MANIFEST and base.txz.
const (
	siteVariable   = "BSDINSTALL_DISTSITE"
	folderVariable = "BSDINSTALL_DISTDIR"
)

const (
	manifestFile = "MANIFEST"
	baseFile     = "base.txz"
)

var (
	sitePattern     = regexp.MustCompile(`^(https?|ftp|file)://\S+$`)
	checksumPattern = regexp.MustCompile(`^[0-9a-f]{64}$`)
	userlandPattern = regexp.MustCompile(`(?m)^USERLAND_VERSION="(.*)"`)
)

// unpackBase fills the root from base.txz, and returns the checksum that it was held to.
func (b *build) unpackBase(ctx context.Context) (string, error) {
	folder, err := b.distributionFolder(ctx)
	if err != nil {
		return "", err
	}
	manifest, err := os.ReadFile(filepath.Join(folder, manifestFile))
	if err != nil {
		return "", err
	}
	want, err := checksumIn(string(manifest))
	if err != nil {
		return "", err
	}
	// One open file is both checked and unpacked, so that it cannot be swapped in between.
	archive, err := os.Open(filepath.Join(folder, baseFile))
	if err != nil {
		return "", err
	}
	defer func() { _ = archive.Close() }()
	hash := sha256.New()
	if _, err := io.Copy(hash, archive); err != nil {
		return "", err
	}
	if got := fmt.Sprintf("%x", hash.Sum(nil)); got != want {
		return "", fmt.Errorf("%s has the SHA-256 %s, and its %s says %s: try again, or use another mirror or copy", baseFile, got, manifestFile, want)
	}
	if _, err := archive.Seek(0, io.SeekStart); err != nil {
		return "", err
	}
	b.say("unpacking %s, which matches its %s", baseFile, manifestFile)
	// The host's names for users may stand for other ids than the image's.
	// Its immutable files could be removed neither by a restore nor by unpacking a snapshot's changes.
	unpack := []string{"tar", "-xpf", "-", "--numeric-owner", "--no-fflags", "-C", b.Root}
	if _, err := b.call(ctx, tool{argv: unpack, env: offlineEnvironment, stdin: archive}); err != nil {
		return "", err
	}
	script, err := os.ReadFile(filepath.Join(b.Root, "bin", "freebsd-version"))
	if err != nil {
		return "", fmt.Errorf("%s is not FreeBSD's base system: %w", baseFile, err)
	}
	if found := userlandPattern.FindSubmatch(script); found != nil {
		return want, b.release.runs(string(found[1]))
	}
	return want, nil
}

// checksumIn reads a MANIFEST, whose tab-separated lines begin with a file's name and its SHA-256.
func checksumIn(manifest string) (string, error) {
	for line := range strings.Lines(manifest) {
		if fields := strings.Split(strings.TrimSpace(line), "\t"); len(fields) > 1 && fields[0] == baseFile && checksumPattern.MatchString(fields[1]) {
			return fields[1], nil
		}
	}
	return "", fmt.Errorf("the %s has no SHA-256 for %s", manifestFile, baseFile)
}

// distributionFolder returns the operator's folder, or one to which it has fetched the files.
func (b *build) distributionFolder(ctx context.Context) (string, error) {
	folder, site := os.Getenv(folderVariable), strings.TrimSuffix(os.Getenv(siteVariable), "/")
	var err error
	switch {
	case folder != "" && site != "":
		return "", fmt.Errorf("set only one of %s and %s", folderVariable, siteVariable)
	case folder != "":
		b.say("taking %s from %s", baseFile, folder)
		return folder, nil
	case site == "":
		if site, err = b.release.site(); err != nil {
			return "", err
		}
	case !sitePattern.MatchString(site):
		return "", fmt.Errorf("%s must be the URL of a folder that holds %s and %s", siteVariable, manifestFile, baseFile)
	}
	b.say("fetching %s from %s", baseFile, hideLogins(site))
	for _, name := range []string{manifestFile, baseFile} {
		if err := b.download(ctx, site+"/"+name, filepath.Join(b.Scratch, name)); err != nil {
			return "", fmt.Errorf("%w\nfor another source, set %s to a mirror's folder or %s to a local one", err, siteVariable, folderVariable)
		}
	}
	return b.Scratch, nil
}

// download watches the file grow, because fetch shows progress only on a terminal.
func (b *build) download(ctx context.Context, url, path string) error {
	const stallSeconds, reportEvery = "120", 5 * time.Second
	done := make(chan error, 1)
	go func() {
		_, err := b.call(ctx, tool{argv: []string{"fetch", "-q", "-T", stallSeconds, "-o", path, url}, env: os.Environ()})
		done <- err
	}()
	for {
		select {
		case err := <-done:
			return err
		case <-time.After(reportEvery):
			if info, err := os.Stat(path); err == nil {
				b.say("fetched %d MiB", info.Size()>>20)
			}
		}
	}
}
