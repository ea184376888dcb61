//go:build linux

package images

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

const (
	osRelease = "/etc/os-release"
	keyring   = "/usr/share/keyrings/debian-archive-keyring.gpg"
)

// source is one suite of Debian's main component.
type source struct {
	uri, suite string
}

// hostApt is how this host reaches Debian's packages.
type hostApt struct {
	codename string
	sources  []source
	// settings are lines of apt.conf. They may hold secrets.
	settings []string
}

// debianCodename returns the release that an os-release file describes.
func debianCodename(path string) (string, error) {
	// The format is defined as shell assignments.
	out, err := output(context.Background(), "sh", "-c", `. "$0" && printf '%s\n' "$ID" "$VERSION_CODENAME" "$PRETTY_NAME"`, path)
	if err != nil {
		return "", err
	}
	fields := strings.Split(out, "\n")
	if fields[0] != "debian" || fields[1] == "" {
		return "", fmt.Errorf("built-in templates are made from a Debian host's own apt sources, and this host is %s", fields[2])
	}
	return fields[1], nil
}

// askApt asks apt, which alone knows all of its file formats. It may write beneath scratch.
func askApt(ctx context.Context, codename, scratch string) (hostApt, error) {
	sources, err := debianSources(ctx, codename)
	if err != nil {
		return hostApt{}, err
	}
	var updateErr error
	if sources == nil {
		// Only a source's index says whose it is. The host's own lists stay as they are.
		lists := filepath.Join(scratch, "lists")
		if err := os.MkdirAll(filepath.Join(lists, "partial"), 0o755); err != nil {
			return hostApt{}, err
		}
		private := []string{"-o", "Dir::State::Lists=" + lists, "-o", "Dir::Cache::pkgcache=", "-o", "Dir::Cache::srcpkgcache="}
		// A broken third-party source fails the update, which matters only if Debian's is missing too.
		_, updateErr = output(ctx, "apt-get", append([]string{"update", "--error-on=any"}, private...)...)
		if sources, err = debianSources(ctx, codename, private...); err != nil {
			return hostApt{}, err
		}
	}
	if sources == nil {
		return hostApt{}, errors.Join(fmt.Errorf("apt reaches no source for Debian %s main: mend the host's sources until `apt-get update` lists one", codename), updateErr)
	}
	settings, err := downloadSettings(ctx)
	return hostApt{codename: codename, sources: sources, settings: settings}, err
}

// debianSources returns Debian's own sources for a release, or nil if the release itself is not among them.
func debianSources(ctx context.Context, codename string, options ...string) ([]source, error) {
	out, err := output(ctx, "apt-get", append(options, "indextargets", "--format", "$(CODENAME) $(REPO_URI)",
		"Created-By: Packages", "Origin: Debian", "Component: main")...)
	if err != nil {
		return nil, err
	}
	var sources []source
	for line := range strings.Lines(out) {
		suite, uri, _ := strings.Cut(strings.TrimSpace(line), " ")
		wanted := suite == codename || suite == codename+"-updates" || suite == codename+"-security"
		if s := (source{uri: uri, suite: suite}); wanted && !slices.Contains(sources, s) {
			sources = append(sources, s)
		}
	}
	if !slices.ContainsFunc(sources, func(s source) bool { return s.suite == codename }) {
		return nil, nil
	}
	return sources, nil
}

// downloadSettings returns the host's proxies, logins and the like, but not its hooks, pins or extra indexes.
func downloadSettings(ctx context.Context) ([]string, error) {
	out, err := output(ctx, "apt-config", "dump", "--no-empty", "Acquire")
	if err != nil {
		return nil, err
	}
	var settings []string
	for line := range strings.Lines(out) {
		if !hasAnyPrefix(line, "Acquire::IndexTargets", "Acquire::CompressionTypes", "Acquire::Languages", "Acquire::Changelogs") {
			settings = append(settings, strings.TrimSpace(line))
		}
	}
	// These are relative to apt's root, which during a build is the image.
	logins, err := output(ctx, "sh", "-c", `eval "$(apt-config shell file Dir::Etc::netrc/f parts Dir::Etc::netrcparts/d)" &&
		printf 'Dir::Etc::netrc "%s";\nDir::Etc::netrcparts "%s";' "$file" "$parts"`)
	return append(settings, logins), err
}

// buildSources is the sources.list of the build. It may hold secrets.
func (h hostApt) buildSources() string {
	var list strings.Builder
	for _, s := range h.sources {
		fmt.Fprintf(&list, "deb [signed-by=%s] %s %s main\n", keyring, s.uri, s.suite)
	}
	return list.String()
}

// imageSources is the sources.list that sandboxes get: the host's web addresses, without logins.
func (h hostApt) imageSources() (string, error) {
	var public hostApt
	for _, s := range h.sources {
		candidates := []string{s.uri}
		// Debian's cloud images keep their mirrors in a file.
		if path, ok := strings.CutPrefix(s.uri, "mirror+file:"); ok {
			mirrors, err := os.ReadFile(filepath.Clean(path))
			if err != nil {
				return "", err
			}
			candidates = nil
			for line := range strings.Lines(string(mirrors)) {
				uri, _, _ := strings.Cut(strings.TrimSpace(line), "\t")
				candidates = append(candidates, uri)
			}
		}
		for _, candidate := range candidates {
			if u, err := url.Parse(candidate); err == nil && (u.Scheme == "http" || u.Scheme == "https") {
				u.User = nil
				public.sources = append(public.sources, source{uri: u.String(), suite: s.suite})
				break
			}
		}
	}
	return public.buildSources(), nil
}

// imageSettings are those without which a mirror of a past date cannot be used.
func (h hostApt) imageSettings() string {
	var kept strings.Builder
	for _, line := range h.settings {
		if hasAnyPrefix(line, "Acquire::Check-Valid-Until ", "Acquire::Check-Date ") {
			kept.WriteString(line + "\n")
		}
	}
	return kept.String()
}

func hasAnyPrefix(text string, prefixes ...string) bool {
	return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(text, prefix) })
}

func output(ctx context.Context, name string, args ...string) (string, error) {
	var stdout, stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, name, args...)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := runTied(cmd); err != nil {
		return "", fmt.Errorf("%s: %w: %s", name, err, hideLogins(strings.TrimSpace(stderr.String())))
	}
	return stdout.String(), nil
}
