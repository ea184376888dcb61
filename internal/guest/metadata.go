package guest

import (
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

const (
	metadataHeaderPrefix    = "x-metadata-"
	metadataAttributePrefix = "user.e2b."
)

// metadataOf reads an upload's metadata from its headers.
func metadataOf(header http.Header) (map[string]string, error) {
	metadata, total := map[string]string{}, 0
	for name, values := range header {
		key, ok := strings.CutPrefix(strings.ToLower(name), metadataHeaderPrefix)
		if !ok {
			continue
		}
		value := strings.Join(values, ", ")
		total += len(key) + len(value)
		switch {
		case key == "" || len(key) > maxMetadataKeyBytes:
			return nil, invalid("the metadata key %.100q must have 1 to %d bytes", key, maxMetadataKeyBytes)
		case strings.ContainsFunc(value, func(r rune) bool { return r < ' ' || r > '~' }):
			return nil, invalid("the value of metadata key %q must be printable ASCII", key)
		case total > maxMetadataBytes:
			return nil, invalid("a file's metadata is limited to %d bytes", maxMetadataBytes)
		}
		metadata[key] = value
	}
	return metadata, nil
}

// readMetadata returns as much of a file's metadata as an upload could have set.
func readMetadata(path string) map[string]string {
	names, _ := attributeNames(path)
	var metadata map[string]string
	var value []byte
	room := maxMetadataBytes
	for _, name := range names {
		key, ok := strings.CutPrefix(name, metadataAttributePrefix)
		if !ok {
			continue
		}
		if metadata == nil {
			metadata, value = map[string]string{}, make([]byte, maxMetadataBytes)
		}
		if n, err := unix.Getxattr(path, name, value); err == nil && len(key)+n <= room {
			metadata[validText(key)] = validText(string(value[:n]))
			room -= len(key) + n
		}
	}
	return metadata
}

func replaceMetadata(file *os.File, metadata map[string]string) error {
	fd := int(file.Fd())
	names, _ := attributeNames(file.Name()) // A file system without attributes has none to remove.
	for _, name := range names {
		if strings.HasPrefix(name, metadataAttributePrefix) {
			if err := unix.Fremovexattr(fd, name); err != nil {
				return fmt.Errorf("removing the old metadata of %s: %w", file.Name(), err)
			}
		}
	}
	for key, value := range metadata {
		if err := unix.Fsetxattr(fd, metadataAttributePrefix+key, []byte(value), 0); err != nil {
			return fmt.Errorf("storing the metadata of %s: %w", file.Name(), err)
		}
	}
	return nil
}

// carriedMetadata is a tree's metadata by relative path, kept while a program that drops attributes copies the tree.
type carriedMetadata map[string]map[string]string

func gatherMetadata(root string) (carriedMetadata, error) {
	carried, size := carriedMetadata{}, 0
	return carried, filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		// What cannot be read is left for the copy to report.
		if err != nil || !entry.IsDir() && !entry.Type().IsRegular() {
			return nil
		}
		for key, value := range readMetadata(path) {
			if size += len(path) + len(key) + len(value); size > maxCarriedBytes {
				return invalid("'%s' has more than %d MiB of metadata to move between file systems: move it in parts", root, maxCarriedBytes>>20)
			}
			name := strings.TrimPrefix(path, root)
			if carried[name] == nil {
				carried[name] = map[string]string{}
			}
			carried[name][key] = value
		}
		return nil
	})
}

// restore passes over files that have gone, and a file system that has no attributes.
func (c carriedMetadata) restore(root string) error {
	for name, metadata := range c {
		for key, value := range metadata {
			err := unix.Lsetxattr(root+name, metadataAttributePrefix+key, []byte(value), 0)
			if err != nil && !errors.Is(err, unix.ENOTSUP) && !errors.Is(err, unix.ENOENT) {
				return fmt.Errorf("the move is done, but storing the metadata of %s failed: %w", root+name, err)
			}
		}
	}
	return nil
}
