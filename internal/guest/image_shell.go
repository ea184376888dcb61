package guest

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// sdkShell is what the SDKs run every command and terminal with.
const sdkShell = "/bin/bash"

// replaceMissingShell lets an image that has bash elsewhere, or only sh, serve the SDKs.
func (l *launch) replaceMissingShell(searchPath string) (err error) {
	if l.path != sdkShell {
		return nil
	}
	if _, err := os.Stat(sdkShell); !errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if l.path, err = findShell(searchPath); err != nil || filepath.Base(l.path) == "bash" {
		return err
	}
	// BusyBox goes by its name, and not every sh knows -l.
	l.argv[0] = "sh"
	for i := 1; i < len(l.argv) && l.argv[i] != "-c" && strings.HasPrefix(l.argv[i], "-"); i++ {
		if l.argv[i] == "-l" {
			l.argv[0], l.argv = "-sh", slices.Delete(l.argv, i, i+1)
			break
		}
	}
	return nil
}
