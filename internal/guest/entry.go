package guest

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"coppice.dev/coppice/internal/envd/filesystem"
)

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
