package images

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// repositoryDir holds the fetched packages inside the image, until they are installed.
const repositoryDir = "/.packages"

const repositoryConf = `build: { url: "file://` + repositoryDir + `", signature_type: "none", enabled: yes }` + "\n"

// anyMinorVersion is needed once FreeBSD builds its packages on a later minor release than the host's.
const anyMinorVersion = "IGNORE_OSVERSION=yes"

var pipPattern = regexp.MustCompile(`(?m)^(py3\d+-)pip$`)

// hostPkg runs pkg with the host's repositories, keys and proxies, and with a database and a cache of the build's own.
func (b *build) hostPkg(ctx context.Context, args ...string) (string, error) {
	env := append(os.Environ(), anyMinorVersion, "ASSUME_ALWAYS_YES=yes", "REPO_AUTOUPDATE=no",
		"PKG_DBDIR="+filepath.Join(b.Scratch, "db"), "PKG_CACHEDIR="+filepath.Join(b.Scratch, "cache"))
	return b.call(ctx, tool{argv: append([]string{"pkg"}, args...), env: env})
}

// imagePkg runs the host's pkg inside the image, where the only repository is the fetched one.
func (b *build) imagePkg(ctx context.Context, args ...string) (string, error) {
	argv := append([]string{"pkg", "--chroot", b.Root, "--repo-conf-dir", repositoryDir + "/conf"}, args...)
	return b.call(ctx, tool{argv: argv, env: slices.Concat(offlineEnvironment, []string{anyMinorVersion, "ASSUME_ALWAYS_YES=yes"})})
}

// fetchPackages makes a repository of the recipe's packages and all that they need, and returns their names.
func (b *build) fetchPackages(ctx context.Context) ([]string, error) {
	b.say("fetching packages from this host's repositories")
	repository := filepath.Join(b.Root, repositoryDir)
	conf := filepath.Join(repository, "conf")
	if err := errors.Join(os.Mkdir(filepath.Join(b.Scratch, "db"), 0o755), os.MkdirAll(conf, 0o755)); err != nil {
		return nil, err
	}
	if _, err := b.hostPkg(ctx, "update"); err != nil {
		return nil, err
	}
	names, err := b.packageNames(ctx)
	if err != nil {
		return nil, err
	}
	if _, err := b.hostPkg(ctx, append([]string{"fetch", "--dependencies", "--output", repository}, names...)...); err != nil {
		return nil, err
	}
	if err := dropBasePackages(repository); err != nil {
		return nil, err
	}
	if _, err := b.hostPkg(ctx, "repo", repository); err != nil {
		return nil, err
	}
	return names, os.WriteFile(filepath.Join(conf, "build.conf"), []byte(repositoryConf), 0o644)
}

func (b *build) packageNames(ctx context.Context) ([]string, error) {
	// The ports tree packages pip only for its default Python.
	pip, err := b.hostPkg(ctx, "rquery", "%n", "devel/py-pip")
	found := pipPattern.FindStringSubmatch(pip)
	if found == nil {
		return nil, errors.Join(errors.New("this host's pkg repositories have no devel/py-pip: enable one with FreeBSD's ports"), err)
	}
	names := slices.Clone(b.recipe.packages)
	for _, name := range b.recipe.pythonPackages {
		// pkg fails without a word when nothing matches.
		if listed, _ := b.hostPkg(ctx, "rquery", "%n", found[1]+name); listed != "" {
			names = append(names, found[1]+name)
		} else {
			b.say("leaving out %s, which the repositories lack", found[1]+name)
		}
	}
	return names, nil
}

// dropBasePackages removes what a host with a packaged base system fetches for libraries that base.txz has.
func dropBasePackages(repository string) error {
	return filepath.WalkDir(repository, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() && strings.HasPrefix(entry.Name(), "FreeBSD-") {
			return os.Remove(path)
		}
		return err
	})
}

// installPackages returns the name and version of each package in the image.
func (b *build) installPackages(ctx context.Context, names []string) (map[string]string, error) {
	b.say("installing packages")
	// Packages' scripts run their programs, and a rescan covers only the folders that the hints have.
	if err := b.runInside(ctx, "mkdir -p /usr/local/lib && /etc/rc.d/ldconfig forcestart"); err != nil {
		return nil, err
	}
	if _, err := b.imagePkg(ctx, append([]string{"install"}, names...)...); err != nil {
		return nil, err
	}
	listed, err := b.imagePkg(ctx, "query", "--all", "%n %v")
	if err != nil {
		return nil, err
	}
	packages := map[string]string{}
	for line := range strings.Lines(listed) {
		name, version, _ := strings.Cut(strings.TrimSpace(line), " ")
		packages[name] = version
	}
	for _, name := range names {
		if packages[name] == "" {
			return nil, fmt.Errorf("pkg did not install %s", name)
		}
	}
	return packages, os.RemoveAll(filepath.Join(b.Root, repositoryDir))
}
