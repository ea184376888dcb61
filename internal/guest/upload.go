package guest

import (
	"bufio"
	"cmp"
	"compress/gzip"
	"errors"
	"io"
	"io/fs"
	"mime"
	"mime/multipart"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
)

// multipartReadBytes spares system calls: the multipart reader asks for 4 KiB at a time.
const multipartReadBytes = 64 << 10

type uploadedFile struct {
	Name     string            `json:"name"`
	Path     string            `json:"path"`
	Type     string            `json:"type"`
	Metadata map[string]string `json:"metadata,omitempty"`
}

// An uploader stores the files of one request.
type uploader struct {
	who      *caller
	metadata map[string]string
	paths    map[string]bool
	stored   []uploadedFile
}

func upload(w http.ResponseWriter, r *http.Request, s *settings) (err error) {
	u := uploader{paths: map[string]bool{}}
	if u.who, err = s.callerOfTransfer(r); err != nil {
		return err
	}
	if u.metadata, err = metadataOf(r.Header); err != nil {
		return err
	}
	var body io.Reader = r.Body
	switch encoding := strings.ToLower(r.Header.Get("Content-Encoding")); encoding {
	case "", "identity":
	case "gzip":
		if body, err = gzip.NewReader(bufio.NewReaderSize(body, multipartReadBytes)); err != nil {
			return invalid("the body is not gzip, as Content-Encoding says: %w", err)
		}
	default:
		return invalid("Content-Encoding %.100q is not supported: use gzip or none", encoding)
	}

	path := r.URL.Query().Get("path")
	switch form, parameters, _ := mime.ParseMediaType(r.Header.Get("Content-Type")); form {
	case "application/octet-stream":
		err = u.store(path, body)
	case "multipart/form-data":
		err = u.storeParts(path, multipart.NewReader(bufio.NewReaderSize(body, multipartReadBytes), parameters["boundary"]))
	default:
		err = invalid("Content-Type %.100q is not supported: use application/octet-stream or multipart/form-data", r.Header.Get("Content-Type"))
	}
	if err != nil {
		return fileFailure(err)
	}
	writeJSON(w, http.StatusOK, u.stored)
	return nil
}

func (u *uploader) storeParts(path string, parts *multipart.Reader) error {
	for {
		part, err := parts.NextPart()
		switch {
		case err == io.EOF && len(u.stored) > 0:
			return nil
		case err == io.EOF:
			return invalid(`the form has no part named "file"`)
		case err != nil:
			return invalid("reading the form: %w", err)
		case part.FormName() == "file":
			if err := u.store(cmp.Or(path, pathOfPart(part)), part); err != nil {
				return err
			}
		}
	}
}

// pathOfPart returns the whole filename, which Part.FileName would cut to its last element.
func pathOfPart(part *multipart.Part) string {
	_, parameters, _ := mime.ParseMediaType(part.Header.Get("Content-Disposition"))
	// These three are all that a form's encoder escapes.
	return strings.NewReplacer("%22", `"`, "%0A", "\n", "%0D", "\r").Replace(parameters["filename"])
}

func (u *uploader) store(name string, content io.Reader) error {
	path, err := u.who.resolve(name)
	switch {
	case err != nil:
		return err
	case name == "":
		return invalid("the upload names no file: give the path parameter")
	case strings.HasSuffix(name, "/"):
		return invalid("path '%s' names a directory", name)
	case u.paths[path]:
		return invalid("the upload holds '%s' twice", path)
	case len(u.stored) == maxUploadFiles:
		return invalid("an upload is limited to %d files", maxUploadFiles)
	}
	u.paths[path] = true
	if err := u.write(path, content); err != nil {
		return err
	}
	u.stored = append(u.stored, uploadedFile{Name: filepath.Base(path), Path: path, Type: "file", Metadata: u.metadata})
	return nil
}

func (u *uploader) write(path string, content io.Reader) (err error) {
	buffer := transferBuffers.Get().(*[transferBufferBytes]byte)
	defer transferBuffers.Put(buffer)
	var file *os.File
	var isNew bool
	defer func() {
		if file == nil {
			return
		}
		defer diskGate.enter().leave()
		// Half of a new file is of no use, and may be what fills the disk.
		if err = cmp.Or(err, file.Close()); err != nil && isNew {
			_ = os.Remove(path)
		}
	}()
	for ended := false; !ended && err == nil; {
		// Reading comes first, so a small upload that breaks off leaves the old file alone.
		n, readErr := fill(buffer[:], content)
		if ended = readErr == io.EOF; readErr != nil && !ended { //nolint:errorlint // a wrapped EOF is a broken upload
			return invalid("reading the upload of '%s': %w", path, readErr)
		}
		diskGate.enter()
		if file == nil {
			file, isNew, err = u.open(path)
		}
		if err == nil {
			_, err = file.Write(buffer[:n])
		}
		diskGate.leave()
	}
	return err
}

// open returns an empty file with its owner and metadata. The caller closes it even after an error.
func (u *uploader) open(path string) (file *os.File, isNew bool, err error) {
	if err := makeDirs(filepath.Dir(path), u.who.account); err != nil {
		return nil, false, err
	}
	_, err = os.Lstat(path)
	isNew = errors.Is(err, fs.ErrNotExist)
	file, info, err := openRegular(path, os.O_WRONLY|os.O_CREATE)
	if err != nil {
		return nil, false, err
	}
	if stat := info.Sys().(*syscall.Stat_t); stat.Uid != u.who.uid || stat.Gid != u.who.gid {
		err = file.Chown(int(u.who.uid), int(u.who.gid))
	}
	if err == nil {
		err = replaceMetadata(file, u.metadata)
	}
	if err == nil && info.Size() > 0 {
		err = file.Truncate(0)
	}
	return file, isNew, err
}
