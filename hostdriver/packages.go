package hostdriver

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
)

// MaxPackageBytes bounds what one Images.FetchPackages downloads.
const MaxPackageBytes = 4 << 30

// packageName leaves out what apt or pkg would take for an option, a file, a pattern or a removal.
var packageName = regexp.MustCompile(`^[A-Za-z0-9]([A-Za-z0-9._+-]{0,126}[A-Za-z0-9_+])?$`)

// CheckPackageNames refuses an empty list, and whatever is not a plain name.
func CheckPackageNames(names []string) error {
	if len(names) == 0 {
		return errors.New("no package is named")
	}
	for _, name := range names {
		if !packageName.MatchString(name) {
			return fmt.Errorf("%.140q is not a package's name: give names alone, with no version, path or pattern", name)
		}
	}
	return nil
}

// WritePackages writes a folder's files as a tar with no times, so that the same packages give the same bytes.
func WritePackages(w io.Writer, dir string) error {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	archive := tar.NewWriter(w)
	for _, entry := range entries {
		if err := addPackage(archive, filepath.Join(dir, entry.Name())); err != nil {
			return err
		}
	}
	return archive.Close()
}

func addPackage(archive *tar.Writer, path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	if err := archive.WriteHeader(&tar.Header{Name: info.Name(), Mode: 0o644, Size: info.Size()}); err != nil {
		return err
	}
	_, err = io.Copy(archive, file)
	return err
}
