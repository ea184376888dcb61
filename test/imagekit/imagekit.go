// Package imagekit assembles OCI images for tests, and serves them on loopback. It is not offered to other programs.
package imagekit

import (
	"archive/tar"
	"bytes"
	"cmp"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

// The credentials for a Registry's repositories beneath private/.
const (
	Username = "puller"
	Password = "open-sesame"
)

// Here is the platform that tests run on.
var Here = v1.Platform{OS: runtime.GOOS, Architecture: runtime.GOARCH}

// Entry is one entry of a tar.
type Entry struct {
	tar.Header
	Text string
}

// File is a regular file of root's.
func File(name, text string) Entry {
	return Entry{tar.Header{Name: name, Typeflag: tar.TypeReg, Mode: 0o644}, text}
}

// Folder is a folder of root's.
func Folder(name string) Entry {
	return Entry{Header: tar.Header{Name: name + "/", Typeflag: tar.TypeDir, Mode: 0o755}}
}

// Symlink is a soft link.
func Symlink(name, target string) Entry {
	return Entry{Header: tar.Header{Name: name, Typeflag: tar.TypeSymlink, Linkname: target}}
}

// Link is a hard link.
func Link(name, target string) Entry {
	return Entry{Header: tar.Header{Name: name, Typeflag: tar.TypeLink, Linkname: target}}
}

// With changes the mode and the owner.
func (e Entry) With(mode int64, uid, gid int) Entry {
	e.Mode, e.Uid, e.Gid = mode, uid, gid
	return e
}

// Capable gives a file the capabilities below 32 that are bits of permitted.
func (e Entry) Capable(permitted uint32) Entry {
	value := [20]byte{0: 1, 3: 2, 4: byte(permitted), 5: byte(permitted >> 8), 6: byte(permitted >> 16), 7: byte(permitted >> 24)}
	e.PAXRecords = map[string]string{"SCHILY.xattr.security.capability": string(value[:])}
	return e
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

var libraryLine = regexp.MustCompile(`(?m)(/\S+) \(0x`)

// Program is one of this machine's under another name, followed by its libraries.
func Program(t testing.TB, program, name string) []Entry {
	t.Helper()
	path, err := exec.LookPath(program)
	must(t, err)
	libraries, err := exec.Command("ldd", path).Output()
	must(t, err)
	copied := func(from, to string) Entry {
		text, err := os.ReadFile(from)
		must(t, err)
		return File(to, string(text)).With(0o755, 0, 0)
	}
	entries := []Entry{copied(path, name)}
	for _, match := range libraryLine.FindAllStringSubmatch(string(libraries), -1) {
		entries = append(entries, copied(match[1], filepath.Clean(match[1])[1:]))
	}
	return entries
}

// Tar packs entries in their order.
func Tar(t testing.TB, entries ...Entry) []byte {
	t.Helper()
	var packed bytes.Buffer
	writer := tar.NewWriter(&packed)
	for _, entry := range entries {
		entry.Size, entry.ModTime = int64(len(entry.Text)), cmp.Or(entry.ModTime, time.Unix(1_700_000_000, 0))
		must(t, writer.WriteHeader(&entry.Header))
		_, err := io.WriteString(writer, entry.Text)
		must(t, err)
	}
	must(t, writer.Close())
	return packed.Bytes()
}

// Image has a layer for each plain tar.
func Image(t testing.TB, platform v1.Platform, config v1.Config, tars ...[]byte) v1.Image {
	t.Helper()
	image, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{OS: platform.OS, Architecture: platform.Architecture, Config: config})
	must(t, err)
	for _, layer := range tars {
		image, err = mutate.AppendLayers(image, static.NewLayer(layer, types.DockerUncompressedLayer))
		must(t, err)
	}
	return image
}

// Registry is go-containerregistry's, with a password on the repositories beneath private/.
type Registry struct {
	// Host is its address.
	Host string
	// BlobReads counts the requests for configs and layers.
	BlobReads atomic.Int32
	// Intercept, if it holds a handler that returns true, answers in the registry's place.
	Intercept atomic.Pointer[func(http.ResponseWriter, *http.Request) bool]
}

// NewRegistry serves until the test ends.
func NewRegistry(t testing.TB) *Registry {
	r, inner := &Registry{}, registry.New(registry.Logger(log.New(io.Discard, "", 0)))
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		if intercept := r.Intercept.Load(); intercept != nil && (*intercept)(w, request) {
			return
		}
		user, password, _ := request.BasicAuth()
		if path := request.URL.Path; (path == "/v2/" || strings.HasPrefix(path, "/v2/private/")) && (user != Username || password != Password) {
			w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
			w.WriteHeader(http.StatusUnauthorized)
			_, _ = io.WriteString(w, `{"errors":[{"code":"UNAUTHORIZED","message":"not `+password+`"}]}`)
			return
		}
		if request.Method == http.MethodGet && strings.Contains(request.URL.Path, "/blobs/") {
			r.BlobReads.Add(1)
		}
		inner.ServeHTTP(w, request)
	}))
	// Clients try TLS first.
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.Start()
	t.Cleanup(server.Close)
	r.Host = server.Listener.Addr().String()
	return r
}

// Push stores an image or an index as REPOSITORY:TAG, and returns the whole reference.
func (r *Registry) Push(t testing.TB, tag string, content remote.Taggable) string {
	t.Helper()
	reference, err := name.NewTag(r.Host + "/" + tag)
	must(t, err)
	must(t, remote.Push(reference, content, remote.WithAuth(&authn.Basic{Username: Username, Password: Password})))
	return reference.String()
}
