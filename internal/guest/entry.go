package guest

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"coppice.dev/coppice/internal/envd/filesystem"
)

const dirBatch = 256

// validText makes a file's name fit for protobuf, which refuses a whole reply over one bad byte.
func validText(text string) string { return strings.ToValidUTF8(text, "\uFFFD") }

func describe(path string, names *accounts) (*filesystem.EntryInfo, error) {
	info, err := os.Lstat(path)
	if err != nil {
		return nil, err
	}
	stat := info.Sys().(*syscall.Stat_t)
	entry := &filesystem.EntryInfo{
		Name:         validText(info.Name()),
		Path:         validText(path),
		Size:         info.Size(),
		Owner:        names.userName(stat.Uid),
		Group:        names.groupName(stat.Gid),
		ModifiedTime: timestamppb.New(info.ModTime()),
		IsSymlink:    info.Mode()&fs.ModeSymlink != 0,
	}
	if !entry.ModifiedTime.IsValid() { // Files can have years that JSON cannot.
		entry.ModifiedTime = timestamppb.New(time.Unix(0, 0))
	}
	mode := info.Mode()
	if entry.IsSymlink {
		entry.SymlinkTarget = new(validText(linkTarget(path)))
		if target, err := os.Stat(path); err == nil {
			mode = target.Mode()
		}
	}
	entry.Mode, entry.Permissions = uint32(mode.Perm()), typeLetter(mode)+mode.Perm().String()[1:]
	switch {
	case mode.IsRegular():
		entry.Type = filesystem.FileType_FILE_TYPE_FILE
	case mode.IsDir():
		entry.Type = filesystem.FileType_FILE_TYPE_DIRECTORY
	default:
		return entry, nil
	}
	entry.Metadata = readMetadata(path)
	return entry, nil
}

// linkTarget resolves a link fully, or by one step if it dangles or loops.
func linkTarget(path string) string {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		return target
	}
	target, _ := os.Readlink(path)
	if filepath.IsAbs(target) {
		return target
	}
	return filepath.Join(filepath.Dir(path), target)
}

// typeLetter is the first letter of a line of ls -l.
func typeLetter(mode fs.FileMode) string {
	switch mode.Type() {
	case fs.ModeDir:
		return "d"
	case fs.ModeSymlink:
		return "l"
	case fs.ModeNamedPipe:
		return "p"
	case fs.ModeSocket:
		return "s"
	case fs.ModeDevice:
		return "b"
	case fs.ModeDevice | fs.ModeCharDevice:
		return "c"
	}
	return "-"
}

// A listing gathers a tree's entries, depth first and in the order of their names.
type listing struct {
	names   *accounts
	entries []*filesystem.EntryInfo
	// found counts names as they are read, so a huge directory is refused before it is described.
	found, bytes int
}

func (l *listing) add(ctx context.Context, dir string, depth uint32) error {
	names, err := l.namesIn(dir)
	if err != nil {
		return err
	}
	for _, name := range names {
		if err := ctx.Err(); err != nil {
			return connect.NewError(connect.CodeCanceled, err)
		}
		path := filepath.Join(dir, name)
		entry, err := describe(path, l.names)
		if err == nil {
			l.entries = append(l.entries, entry)
			if l.bytes += proto.Size(entry); l.bytes > maxListingBytes {
				return listingTooLarge()
			}
			if depth > 1 && entry.Type == filesystem.FileType_FILE_TYPE_DIRECTORY && !entry.IsSymlink {
				err = l.add(ctx, path, depth-1)
			}
		}
		if err != nil && !outOfReach(err) {
			return err
		}
	}
	return nil
}

func (l *listing) namesIn(path string) ([]string, error) {
	dir, err := openDir(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = dir.Close() }()
	var names []string
	for {
		batch, err := dir.Readdirnames(dirBatch)
		if err == io.EOF {
			slices.Sort(names)
			return names, nil
		}
		if err != nil {
			return nil, err
		}
		names = append(names, batch...)
		if l.found += len(batch); l.found > maxListingEntries {
			return nil, listingTooLarge()
		}
	}
}

func listingTooLarge() error {
	return invalid("the listing would pass %d entries or %d MiB: list a smaller directory or depth, or run find",
		maxListingEntries, maxListingBytes>>20)
}

// outOfReach reports whether a walk should pass over a file: it has just gone, or even root may not look.
func outOfReach(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) || errors.Is(err, fs.ErrPermission)
}
