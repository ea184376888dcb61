package guest

import (
	"errors"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
)

type uploadedFile struct {
	Name     string            `json:"name"`
	Path     string            `json:"path"`
	Type     string            `json:"type"`
	Metadata map[string]string `json:"metadata,omitempty"`
}

// An uploader makes the files of one request. It is an uploadTarget that checks the order of its calls.
type uploader struct {
	who      *caller
	metadata map[string]string
	// named is the request's path parameter, which overrides any name in the body.
	named  string
	isForm bool
	paths  map[string]bool
	stored []uploadedFile

	// These describe the file in hand.
	path  string
	file  *os.File
	isNew bool
}

var errOutOfOrder = errors.New("the steps of an upload came out of order")

func upload(w http.ResponseWriter, r *http.Request, s *settings, m mover) (err error) {
	u := &uploader{paths: map[string]bool{}, named: r.URL.Query().Get("path")}
	if u.who, err = s.callerOfTransfer(r); err != nil {
		return err
	}
	if u.metadata, err = metadataOf(r.Header); err != nil {
		return err
	}
	format, err := formatOf(r.Header)
	if err != nil {
		return err
	}
	u.isForm = format.Form
	defer u.abandon()
	if err := m.receive(r.Body, format, u); err != nil {
		return fileFailure(err)
	}
	writeJSON(w, http.StatusOK, u.stored)
	return nil
}

func (u *uploader) begin(name string) (string, error) {
	if u.named != "" || !u.isForm {
		name = u.named
	}
	path, err := u.who.resolve(name)
	switch {
	case err != nil:
		return "", err
	case u.path != "":
		return "", errOutOfOrder
	case name == "":
		return "", invalid("the upload names no file: give the path parameter")
	case strings.HasSuffix(name, "/"):
		return "", invalid("path '%s' names a directory", name)
	case u.paths[path]:
		return "", invalid("the upload holds '%s' twice", path)
	case len(u.stored) == maxUploadFiles:
		return "", invalid("an upload is limited to %d files", maxUploadFiles)
	}
	u.path, u.paths[path] = path, true
	return path, nil
}

func (u *uploader) open() (*os.File, error) {
	if u.path == "" || u.file != nil {
		return nil, errOutOfOrder
	}
	defer diskGate.enter().leave()
	if err := makeDirs(filepath.Dir(u.path), u.who.account); err != nil {
		return nil, err
	}
	_, err := os.Lstat(u.path)
	isNew := errors.Is(err, fs.ErrNotExist)
	file, info, err := openRegular(u.path, os.O_WRONLY|os.O_CREATE)
	if err != nil {
		return nil, err
	}
	u.file, u.isNew = file, isNew
	if stat := info.Sys().(*syscall.Stat_t); stat.Uid != u.who.uid || stat.Gid != u.who.gid {
		err = file.Chown(int(u.who.uid), int(u.who.gid))
	}
	if err == nil {
		err = replaceMetadata(file, u.metadata)
	}
	if err == nil && info.Size() > 0 {
		err = file.Truncate(0)
	}
	return file, err
}

func (u *uploader) finish() error {
	if u.file == nil {
		return errOutOfOrder
	}
	defer diskGate.enter().leave()
	if err := u.file.Close(); err != nil {
		return err
	}
	u.stored = append(u.stored, uploadedFile{Name: filepath.Base(u.path), Path: u.path, Type: "file", Metadata: u.metadata})
	u.path, u.file = "", nil
	return nil
}

// abandon drops an unfinished file. Half of a new one is of no use, and may be what fills the disk.
func (u *uploader) abandon() {
	if u.file == nil {
		return
	}
	defer diskGate.enter().leave()
	_ = u.file.Close()
	if u.isNew {
		_ = os.Remove(u.path)
	}
}
