package guest

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"coppice.dev/coppice/internal/agentapi"
)

// credentials holds the host's latest Credentials.
type credentials struct {
	mu sync.Mutex
	// secrets is replaced, never changed.
	secrets map[string]string
	// hidden has past values too, oldest first, since the log may still hold them.
	hidden []string
	hiding agentapi.Hider
	trust  trust
}

func (s *settings) replaceCredentials(w http.ResponseWriter, r *http.Request) error {
	var given agentapi.Credentials
	if json.NewDecoder(http.MaxBytesReader(w, r.Body, maxMessageBytes)).Decode(&given) != nil {
		return invalid("the credentials are malformed")
	}
	secrets := make(map[string]string, len(given.Secrets))
	for name, value := range given.Secrets {
		secrets[name] = string(value)
	}
	if err := checkEnv(secrets); err != nil {
		return err
	}
	c := &s.credentials
	c.mu.Lock()
	defer c.mu.Unlock()
	c.secrets = secrets
	c.hide(secrets)
	if err := errors.Join(writeSecrets(secrets, s.owner()), c.trust.replace(given.Authority)); err != nil {
		return fileFailure(err)
	}
	w.WriteHeader(http.StatusNoContent)
	return nil
}

// owner is the default user, or root if there is no such account.
func (s *settings) owner() account {
	user, _ := new(accounts).findDefault(s.get().User)
	return user
}

func (c *credentials) hide(secrets map[string]string) {
	for _, value := range secrets {
		c.hidden = append(slices.DeleteFunc(c.hidden, func(old string) bool { return old == value }), value)
	}
	size := 0
	for i, value := range slices.Backward(c.hidden) {
		if size += len(value) + recordOverhead; size > maxHiddenBytes {
			c.hidden = slices.Delete(c.hidden, 0, i+1)
			break
		}
	}
	c.hiding = agentapi.NewHider(c.hidden)
}

// hider takes the secrets' values out of text that leaves the sandbox unasked.
func (c *credentials) hider() agentapi.Hider {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.hiding
}

// variables returns those that go beneath the sandbox's own, and those that go over them. Callers must not change either.
func (c *credentials) variables() (beneath, over map[string]string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.trust.variables(), c.secrets
}

func writeSecrets(secrets map[string]string, owner account) error {
	if len(secrets) == 0 {
		return removeFromMemory(agentapi.SecretsFile)
	}
	var text bytes.Buffer
	for _, name := range slices.Sorted(maps.Keys(secrets)) {
		fmt.Fprintf(&text, "export %s='%s'\n", name, strings.ReplaceAll(secrets[name], "'", `'\''`))
	}
	err := writeToMemory(agentapi.SecretsFile, text.Bytes(), 0o400, owner)
	if err != nil {
		// The old file may hold what has been taken away.
		_ = removeFromMemory(agentapi.SecretsFile)
	}
	return err
}

// openMemory opens agentapi.MemoryDir, unless root inside has led that path to a disk.
func openMemory() (*os.Root, error) {
	if err := os.Mkdir(agentapi.MemoryDir, 0o755); err != nil && !errors.Is(err, fs.ErrExist) {
		return nil, err
	}
	// The dot makes a FIFO in its place fail, and not block.
	root, err := os.OpenRoot(agentapi.MemoryDir + "/.")
	if err != nil {
		return nil, err
	}
	var system unix.Statfs_t
	dir, err := root.Open(".")
	if err == nil {
		err = errors.Join(unix.Fstatfs(int(dir.Fd()), &system), dir.Close())
	}
	if err == nil && !isMemory(&system) {
		err = invalid("%s is no longer in memory", agentapi.MemoryDir)
	}
	if err != nil {
		_ = root.Close()
		return nil, err
	}
	return root, nil
}

// writeToMemory replaces a file at once, so that no reader sees a part of it.
func writeToMemory(name string, content []byte, mode fs.FileMode, owner account) error {
	root, err := openMemory()
	if err != nil {
		return err
	}
	defer func() { _ = root.Close() }()
	draft := name + ".new"
	_ = root.Remove(draft)
	file, err := root.OpenFile(draft, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return err
	}
	_, err = file.Write(content)
	if err = errors.Join(err, file.Chown(int(owner.uid), int(owner.gid)), file.Close()); err == nil {
		err = root.Rename(draft, name)
	}
	if err != nil {
		_ = root.Remove(draft)
	}
	return err
}

func removeFromMemory(name string) error {
	if err := os.Remove(filepath.Join(agentapi.MemoryDir, name)); !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, unix.ENOTDIR) {
		return err
	}
	return nil
}
