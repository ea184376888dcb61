// Package manifests reads the objects that a folder of YAML or a kustomization
// declares, and knows the line of each field. It is not offered to other programs.
package manifests

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"regexp"
	"slices"
	"strings"

	"coppice.dev/coppice/internal/copyfiles"
)

const (
	// MaxObjects bounds the objects of one folder.
	MaxObjects    = 500
	maxFileBytes  = 1 << 20
	maxTotalBytes = 8 << 20
	maxFiles      = 2000
)

// looksDeclared is true of a manifest with almost any one mistake.
var looksDeclared = regexp.MustCompile(`(?i)apiVersion|coppice\.dev`)

// Error is a mistake in a commit, which trying again will not mend.
type Error struct {
	File string
	// Line is 0 if the file is wrong as a whole.
	Line    int
	Message string
}

func (e *Error) Error() string {
	if e.Line == 0 {
		return e.File + ": " + e.Message
	}
	return fmt.Sprintf("%s:%d: %s", e.File, e.Line, e.Message)
}

func fileError(name string, err error) error {
	if failed, ok := errors.AsType[*fs.PathError](err); ok {
		err = failed.Err
	}
	return &Error{File: name, Message: err.Error()}
}

// reader bounds what one Read takes in.
type reader struct {
	files        fs.FS
	count, bytes int
}

// Read returns a folder's objects. It hands the files of their copy steps to store, and names those in the steps.
func Read(ctx context.Context, files fs.FS, folder string, store copyfiles.Store) ([]*Object, error) {
	if info, err := fs.Stat(files, folder); errors.Is(err, fs.ErrNotExist) || err == nil && !info.IsDir() {
		return nil, &Error{File: folder, Message: "the commit has no such folder: correct spec.path"}
	} else if err != nil {
		return nil, fileError(folder, err)
	}
	r := &reader{files: files}
	var objects []*Object
	var others []string
	var err error
	if r.kustomizationIn(folder) != "" {
		objects, err = r.kustomize(ctx, folder)
	} else {
		objects, others, err = r.readFolder(folder)
	}
	if err != nil {
		return nil, err
	}
	if len(objects) > MaxObjects {
		return nil, &Error{File: folder, Message: fmt.Sprintf("it declares %d objects, and the limit is %d: share them among several GitSources", len(objects), MaxObjects)}
	}
	copies := &copying{files: files, store: store, copied: map[string]bool{}}
	for _, object := range objects {
		if err := copies.fill(ctx, object); err != nil {
			return nil, err
		}
	}
	// To pass over a stray file could prune what it was meant to declare.
	for _, name := range slices.DeleteFunc(others, func(name string) bool { return copies.copied[name] }) {
		if _, err := r.readObjects(name); err != nil {
			return nil, err
		}
	}
	return objects, nil
}

// readFolder also lists the YAML and JSON files that are not manifests.
func (r *reader) readFolder(folder string) (objects []*Object, others []string, err error) {
	err = fs.WalkDir(r.files, folder, func(name string, entry fs.DirEntry, err error) error {
		switch hidden := name != folder && strings.HasPrefix(entry.Name(), "."); {
		case err != nil:
			return fileError(name, err)
		case hidden && entry.IsDir():
			return fs.SkipDir
		case hidden || entry.IsDir():
			return nil
		case slices.Contains(kustomizationNames, entry.Name()):
			return &Error{File: name, Message: "a kustomization counts only in the folder that spec.path names: name this one there, or list it in a kustomization at the top"}
		case entry.Type() == fs.ModeIrregular:
			return &Error{File: name, Message: "submodules are not fetched: move it out of the folder that spec.path names"}
		case !slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(path.Ext(name))):
			return nil
		}
		if text, err := r.head(name); err != nil {
			return err
		} else if !looksDeclared.MatchString(decode(text)) {
			others = append(others, name)
			return nil
		}
		found, err := r.readObjects(name)
		objects = append(objects, found...)
		return err
	})
	return objects, others, err
}

func (r *reader) readObjects(name string) (objects []*Object, err error) {
	documents, err := r.readDocuments(name)
	if err != nil {
		return nil, err
	}
	for _, document := range documents {
		found, err := objectsOf(document, document.value)
		if err != nil {
			return nil, err
		}
		objects = append(objects, found...)
	}
	return objects, nil
}
