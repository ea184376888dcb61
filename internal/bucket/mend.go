package bucket

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/google/renameio/v2"
	"github.com/minio/minio-go/v7"
	"golang.org/x/sys/unix"
)

const (
	fetchChunk = 1 << 20
	// fetchPatience is for each chunk.
	fetchPatience = time.Minute
)

// record is what rclone keeps about a cached file. It saves one at the first write, and again only once it has
// fetched the rest of the file. From one that it left in between, it would put old bytes over the later writes.
type record struct {
	ModTime time.Time
	Size    int64
	// Rs are the parts that the cache is known to hold.
	Rs          []span
	Fingerprint string
	Dirty       bool
}

type span struct{ Pos, Size int64 }

// partial reports whether some of the file is only in the bucket.
func (r record) partial() bool {
	return r.Size > 0 && !slices.ContainsFunc(r.Rs, func(s span) bool { return s.Pos == 0 && s.Size >= r.Size })
}

// mendCache makes each unsent file whole, and its record true, while no rclone runs.
func (m Mount) mendCache(ctx context.Context, client *Client) error {
	return m.eachRecord(func(name string, text []byte) error {
		var r record
		torn := json.Unmarshal(text, &r) != nil
		if !torn && !r.Dirty {
			return nil
		}
		recordPath := filepath.Join(m.Dir, recordsTree, name)
		file, err := os.OpenFile(filepath.Join(m.Dir, bytesTree, name), os.O_RDWR, 0)
		if errors.Is(err, fs.ErrNotExist) {
			return os.Remove(recordPath)
		} else if err != nil {
			return err
		}
		defer func() { _ = file.Close() }()
		info, err := file.Stat()
		if err != nil {
			return err
		}
		whole := []span{{0, info.Size()}}
		if torn {
			if r = (record{ModTime: info.ModTime(), Size: info.Size()}); !seemsPartial(file, info.Size()) {
				r.Rs = whole
			}
		} else if r.Size == info.Size() && !r.partial() {
			return nil
		}
		// What lies beyond the recorded size was written here.
		if r.Size = min(r.Size, info.Size()); r.partial() {
			key := strings.TrimPrefix(name, remoteName+"/"+client.Bucket+"/")
			// Only rclone knows how it spells such a name in the bucket.
			if !utf8.ValidString(key) {
				return nil
			}
			if err := client.fetchRest(ctx, key, file, r); err != nil && !errors.Is(err, ErrNoObject) {
				return fmt.Errorf("fetching the rest of %.200q, which was changed in part: %w", key, err)
			}
		}
		r.Size, r.Rs, r.Dirty = info.Size(), whole, true
		text, _ = json.Marshal(r)
		return renameio.WriteFile(recordPath, text, 0o600, renameio.WithTempDir(m.Dir))
	})
}

// seemsPartial guesses, for a file whose record a crash tore.
func seemsPartial(file *os.File, size int64) bool {
	first := []byte{1}
	_, _ = file.ReadAt(first, 0)
	hole, err := file.Seek(0, unix.SEEK_HOLE)
	return first[0] == 0 || err == nil && hole < size
}

// fetchRest fills what the record does not vouch for. A byte there that is not zero was written later, and stays.
func (c *Client) fetchRest(ctx context.Context, key string, file *os.File, r record) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	patience := time.AfterFunc(fetchPatience, cancel)
	defer patience.Stop()
	object, err := c.GetObject(ctx, c.Bucket, key, minio.GetObjectOptions{})
	if err != nil {
		return c.Explain(err)
	}
	defer func() { _ = object.Close() }()
	stat, err := object.Stat()
	if err != nil {
		return c.Explain(err)
	}
	theirs, ours := make([]byte, fetchChunk), make([]byte, fetchChunk)
	for at, end := int64(0), min(r.Size, stat.Size); at < end; at += fetchChunk {
		patience.Reset(fetchPatience)
		n := min(fetchChunk, end-at)
		if _, err := io.ReadFull(object, theirs[:n]); err != nil {
			return c.Explain(err)
		}
		if _, err := file.ReadAt(ours[:n], at); err != nil {
			return err
		}
		for _, known := range r.Rs {
			clear(theirs[min(max(known.Pos-at, 0), n):min(max(known.Pos+known.Size-at, 0), n)])
		}
		for i, b := range ours[:n] {
			if b == 0 {
				ours[i] = theirs[i]
			}
		}
		if _, err := file.WriteAt(ours[:n], at); err != nil {
			return fmt.Errorf("%w: raise the Volume's size", errors.Unwrap(err))
		}
	}
	return file.Sync()
}
