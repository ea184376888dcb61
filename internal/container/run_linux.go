package container

import (
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
)

const maxRunEntries = 64

// runFolders lists the image's folders in /run, where servers expect to put sockets and pid files.
func runFolders() (folders []fs.FileInfo) {
	dir, err := os.OpenFile("/run", os.O_RDONLY|syscall.O_DIRECTORY, 0)
	if err != nil {
		return nil
	}
	defer func() { _ = dir.Close() }()
	entries, _ := dir.ReadDir(maxRunEntries)
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && info.IsDir() {
			folders = append(folders, info)
		}
	}
	return folders
}

// remakeRunFolders makes them again, empty, in the memory that now covers them. A sandbox starts without them too.
func remakeRunFolders(folders []fs.FileInfo) {
	for _, folder := range folders {
		path, owner := filepath.Join("/run", folder.Name()), folder.Sys().(*syscall.Stat_t)
		// The guest's own are there already, and stay as they are.
		if os.Mkdir(path, 0o700) == nil {
			_ = os.Chown(path, int(owner.Uid), int(owner.Gid))
			_ = os.Chmod(path, folder.Mode())
		}
	}
}
