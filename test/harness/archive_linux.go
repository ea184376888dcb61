package harness

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "coppice.dev/coppice/apis/v1"
	"coppice.dev/coppice/internal/archive"
	"coppice.dev/coppice/internal/filetree"
)

// smallRootScript copies a few of base's programs, and their libraries, into an empty root.
const smallRootScript = `base=$1
cd "$2"
mkdir -p usr/bin usr/lib usr/lib64 etc proc sys dev run root tmp home/user shipped/moved shipped/deleted
ln -s usr/bin usr/lib usr/lib64 .
chmod 755 . && chmod 1777 tmp
cp "$base/etc/passwd" "$base/etc/group" etc
echo shipped | tee shipped/moved/file >shipped/deleted/file
chown -R --reference="$base/home/user" home/user shipped
for name in bash cat chmod head ln ls mkdir mv rm sha256sum sleep stat truncate; do
	for file in /usr/bin/$name $(chroot "$base" /bin/bash -c "LD_TRACE_LOADED_OBJECTS=1 /usr/bin/$name" | grep -o '/[^ ]*'); do
		mkdir -p ".${file%/*}"
		chroot "$base" cat "$file" >".$file"
		chmod 755 ".$file"
	done
done
ln -s bash usr/bin/sh`

var smallImage = sync.OnceValues(func() ([]byte, error) {
	_, base, err := Base()
	if err != nil {
		return nil, err
	}
	root, err := os.MkdirTemp("", "small")
	if err != nil {
		return nil, err
	}
	if _, err := Command(context.Background(), "sh", "-ec", smallRootScript, "sh", base, root).Text(); err != nil {
		return nil, err
	}
	var tar bytes.Buffer
	_, err = filetree.Pack(context.Background(), &tar, root, filetree.Options{})
	return tar.Bytes(), err
})

// Archive is an archive that a test may change before it is written.
type Archive struct {
	// Image and Layer are tars.
	Image, Layer []byte
	// Manifest goes with both parts. Its checksum is that of Image, unless set.
	Manifest archive.Manifest
	Snapshot map[string]any
}

// SmallArchive has no layer, and an image of a few megabytes with bash and some of its tools.
// Cold storage takes seconds over base's image, and a moment over this one.
func SmallArchive(t testing.TB) *Archive {
	t.Helper()
	image, err := smallImage()
	Must(t, err)
	size := map[string]any{"milliCPU": 1000, "memory": 256 << 20, "disk": 256 << 20, "processes": 256}
	return &Archive{
		Image:    image,
		Manifest: archive.Manifest{Platform: archive.Platform{OS: runtime.GOOS, Architecture: runtime.GOARCH}, Overlay: true},
		Snapshot: map[string]any{"template": "small", "size": size, "revision": map[string]any{"isolation": "Container", "size": size}},
	}
}

// File writes the archive, and returns its path.
func (a *Archive) File(t testing.TB) string {
	t.Helper()
	manifest, sum := a.Manifest, archive.NewSum()
	if _, _ = sum.Write(a.Image); manifest.ImageSHA256 == "" {
		manifest.ImageSHA256 = sum.SHA256()
	}
	var whole bytes.Buffer
	add := func(kind archive.Kind, tar []byte) {
		manifest.Part = kind
		Must(t, archive.Write(&whole, manifest, func(w io.Writer) error {
			_, err := w.Write(tar)
			return err
		}))
	}
	add(archive.Image, a.Image)
	var err error
	manifest.Snapshot, err = json.Marshal(a.Snapshot)
	Must(t, err)
	add(archive.Layer, a.Layer)
	path := filepath.Join(t.TempDir(), "archive")
	Must(t, os.WriteFile(path, whole.Bytes(), 0o600))
	return path
}

// Import runs `coppice import`, and returns the Snapshot.
func (d *Daemon) Import(t testing.TB, file string) *v1.Snapshot {
	t.Helper()
	name, _, _ := strings.Cut(d.Coppice(t.Context(), "import", file).Must(t), ":")
	snapshot := &v1.Snapshot{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: name}}
	Must(t, d.Reread(t.Context(), snapshot))
	return snapshot
}

// ColdOptions are those of a daemon whose cold storage is this bucket.
func (s *S3) ColdOptions(flags ...string) Options {
	return Options{
		Flags: append([]string{"--cold-endpoint", s.Endpoint, "--cold-bucket", s.Bucket, "--cold-prefix", "cold", "--log-level", "debug"}, flags...),
		Env:   []string{"COPPICE_COLD_ACCESS_KEY_ID=" + s.AccessKey, "COPPICE_COLD_SECRET_ACCESS_KEY=" + s.SecretKey},
	}
}

// AwaitCount waits until the bucket has so many objects.
func (s *S3) AwaitCount(t testing.TB, want int) {
	t.Helper()
	Eventually(t, func() error {
		// The server removes a folder with its last object, which would fail a walk.
		found, _ := Command(t.Context(), "find", s.Path(""), "-type", "f").Result()
		if strings.Count(found.Stdout, "\n") != want || found.ExitCode != 0 {
			return fmt.Errorf("the bucket should have %d objects, and has:\n%s", want, found.Stdout)
		}
		return nil
	})
}

// AwaitStored waits until the host has so many snapshots, and has or lacks each sandbox's disk as its status.cold says.
func (d *Daemon) AwaitStored(t testing.TB, snapshots int, sandboxes ...*v1.Sandbox) {
	t.Helper()
	disks := fmt.Sprintf("/proc/%d/root%s/host/disks", d.PID(), d.Dir)
	Eventually(t, func() error {
		if found, err := os.ReadDir(filepath.Join(disks, "snapshots")); err != nil && !os.IsNotExist(err) || len(found) != snapshots {
			return fmt.Errorf("the host should have %d snapshots, and has %v (%v)", snapshots, found, err)
		}
		for _, sandbox := range sandboxes {
			if _, err := os.Stat(filepath.Join(disks, sandbox.Status.Instance)); (err == nil) != (sandbox.Status.Cold == nil) {
				return fmt.Errorf("the disk of %s gives %v, and status.cold is %v", sandbox.Name, err, sandbox.Status.Cold)
			}
		}
		return nil
	})
}
