// Package kernels holds the Jupyter kernels of the built-in code-interpreter-v1, which are the same
// on every host. It is not offered to other programs.
package kernels

import (
	"crypto/sha256"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
)

// Setup is a shell script that finishes the kernels inside a root that has their packages and files.
const Setup = "sh " + folder + "/setup.sh"

const folder = "/usr/local/lib/coppice"

//go:embed files/*.py files/*.sh files/coppice_kernels/*.py files/node/*.mts files/specs
var embedded embed.FS

// Copy puts the kernels' files into an image's root.
func Copy(root string) error {
	image, err := os.OpenRoot(root)
	if err != nil {
		return err
	}
	defer func() { _ = image.Close() }()
	return fs.WalkDir(embedded, "files", func(path string, entry fs.DirEntry, _ error) error {
		target := "." + folder + strings.TrimPrefix(path, "files")
		if entry.IsDir() {
			return image.MkdirAll(target, 0o755)
		}
		content, err := embedded.ReadFile(path)
		return errors.Join(err, image.WriteFile(target, content, 0o644))
	})
}

// Digest changes with any of the files.
func Digest() string {
	sum := sha256.New()
	// Embedded files can always be read.
	_ = fs.WalkDir(embedded, ".", func(path string, _ fs.DirEntry, _ error) error {
		content, _ := embedded.ReadFile(path)
		_, _ = fmt.Fprintf(sum, "%q %x\n", path, sha256.Sum256(content))
		return nil
	})
	return fmt.Sprintf("%x", sum.Sum(nil))
}
