package guest

import (
	"fmt"
	"net/http"
	"os"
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
