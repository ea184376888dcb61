package jupyter

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

const maxSpecBytes = 64 << 10

// A Spec is an installed kernel: a folder with a kernel.json.
type Spec struct {
	// Name is the folder's, and Language the file's, both in lower case.
	Name     string `json:"-"`
	Language string `json:"language"`
	// Err says why it cannot be used.
	Err error `json:"-"`

	Argv          []string          `json:"argv"`
	Env           map[string]string `json:"env"`
	InterruptMode string            `json:"interrupt_mode"`
	Metadata      struct {
		Coppice struct {
			Transport string `json:"transport"`
		} `json:"coppice"`
	} `json:"metadata"`

	dir string
}

// searchPath is Jupyter's. It has no prefix of its own here, so each folder of PATH stands for one.
func searchPath(env map[string]string) []string {
	dirs := append(filepath.SplitList(env["JUPYTER_PATH"]), env["HOME"]+"/.local/share/jupyter")
	for _, bin := range filepath.SplitList(env["PATH"]) {
		dirs = append(dirs, filepath.Join(bin, "../share/jupyter"))
	}
	return slices.Compact(append(dirs, "/usr/local/share/jupyter", "/usr/share/jupyter"))
}

// Specs lists the kernels that a user with these variables has. Of two with one name, the first hides the other.
func Specs(env map[string]string, readFile func(path string, limit int64) ([]byte, error)) []Spec {
	var specs []Spec
	for _, dir := range searchPath(env) {
		entries, _ := os.ReadDir(filepath.Join(dir, "kernels"))
		for _, entry := range entries {
			spec := Spec{Name: strings.ToLower(entry.Name()), dir: filepath.Join(dir, "kernels", entry.Name())}
			if entry.Type().IsRegular() || slices.ContainsFunc(specs, func(other Spec) bool { return other.Name == spec.Name }) {
				continue
			}
			path := filepath.Join(spec.dir, "kernel.json")
			text, err := readFile(path, maxSpecBytes)
			if errors.Is(err, fs.ErrNotExist) {
				continue
			} else if err == nil {
				err = spec.parse(text)
			}
			if err != nil {
				spec.Err = fmt.Errorf("%s cannot be used: %w", path, err)
			}
			specs = append(specs, spec)
		}
	}
	return specs
}

func (s *Spec) parse(text []byte) error {
	err := json.Unmarshal(bytes.TrimPrefix(text, []byte("\ufeff")), s)
	s.Language = strings.ToLower(strings.TrimSpace(s.Language))
	switch transport := s.Metadata.Coppice.Transport; {
	case err != nil:
		return err
	case len(s.Argv) == 0:
		return errors.New("it has no argv")
	case transport != "" && transport != overTCP && transport != overIPC:
		return fmt.Errorf("metadata.coppice.transport is %.40q, not ipc or tcp", transport)
	}
	return nil
}

// EnvOver returns base with the spec's own variables, in which $NAME and ${NAME} stand for base's.
func (s Spec) EnvOver(base map[string]string) map[string]string {
	env := maps.Clone(base)
	for name, value := range s.Env {
		env[name] = os.Expand(value, func(other string) string {
			if known, ok := base[other]; ok {
				return known
			} else if other == "$" {
				return other
			}
			return "${" + other + "}"
		})
	}
	return env
}

func (s Spec) command(connectionFile string) []string {
	argv := slices.Clone(s.Argv)
	places := strings.NewReplacer("{connection_file}", connectionFile, "{resource_dir}", s.dir)
	for i, word := range argv {
		argv[i] = places.Replace(word)
	}
	// pip's ipykernel says this and means Jupyter's own, which not every system has under that name.
	if argv[0] == "python" {
		argv[0] = "python3"
	}
	return argv
}
