package copyfiles_test

import (
	"archive/tar"
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"
	"testing"
	"testing/fstest"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"coppice.dev/coppice/internal/copyfiles"
)

// filesOf takes "file" and "link -> target". A file holds its own name.
func filesOf(names ...string) fstest.MapFS {
	files := fstest.MapFS{}
	for _, name := range names {
		if link, target, isLink := strings.Cut(name, " -> "); isLink {
			files[link] = &fstest.MapFile{Mode: fs.ModeSymlink, Data: []byte(target)}
		} else {
			files[name] = &fstest.MapFile{Mode: 0o644, Data: []byte(name)}
		}
	}
	return files
}

func open(t *testing.T, files fs.FS) *copyfiles.Folder {
	t.Helper()
	folder, err := copyfiles.Open(files)
	if err != nil {
		t.Fatal(err)
	}
	return folder
}

// listing is the names in an upload, or the error. It checks the key.
func listing(upload *copyfiles.Upload, err error) string {
	var names []string
	if err == nil {
		err = upload.Send(context.Background(), func(_ context.Context, key string, body io.Reader) error {
			packed, err := io.ReadAll(body)
			if err != nil || fmt.Sprintf("%x", sha256.Sum256(packed)) != key {
				return fmt.Errorf("the key is not the hash: %v", err)
			}
			for archive := tar.NewReader(strings.NewReader(string(packed))); ; {
				header, err := archive.Next()
				if err != nil {
					return nil
				}
				names = append(names, strings.TrimSuffix(header.Name+">"+header.Linkname, ">"))
			}
		})
	}
	if err != nil {
		return "error: " + err.Error()
	}
	return strings.Join(names, "|")
}

func expect(t *testing.T, got, want string) {
	t.Helper()
	if part, isError := strings.CutPrefix(want, "error: "); got != want && (!isError || !strings.Contains(got, part)) {
		t.Errorf("got %q, want %q", got, want)
	}
}

var project = []string{"a.txt", "b.txt", "[id].js", "src/x.py", "src/sub/y.py", "src/sub/z.c", "src/out -> /etc/passwd", "alias -> src/sub"}

func TestPackTakesJustWhatFromMatches(t *testing.T) {
	folder := open(t, filesOf(project...))
	for from, want := range map[string]string{
		"./a.txt":       "a.txt",
		"[id].js":       "[id].js",
		"*.txt":         "a.txt|b.txt",
		"src/sub/":      "src/sub/|src/sub/y.py|src/sub/z.c",
		"src/**/*.py":   "src/sub/y.py|src/x.py",
		"*/s?b":         "src/sub/|src/sub/y.py|src/sub/z.c",
		"src/out":       "src/out>/etc/passwd",
		"alias":         "alias>src/sub",
		"alias/y.py":    "error: matches no file",
		"*.md":          "error: matches no file",
		"../a.txt":      "error: stays inside",
		"/etc/passwd":   "error: stays inside",
		"{,}{,}{,}{}{}": "error: more than 4 braces",
	} {
		expect(t, listing(folder.Pack(t.Context(), from)), want)
	}
}

func TestPackAsDockerFlattensMatchesAndFollowsANamedLink(t *testing.T) {
	folder := open(t, filesOf(project...))
	for sources, want := range map[string]string{
		"/a.t?t":        "a.txt",
		"alias":         "alias/|alias/y.py|alias/z.c",
		"src/[sx]*":     "src/[sx]*/|src/[sx]*/y.py|src/[sx]*/z.c|src/[sx]*/x.py",
		"b.txt,[id].js": "b.txt [id].js/b.txt|b.txt [id].js/[id].js",
		"a.txt,c.txt":   `error: "c.txt" matches no file`,
		"a.txt,c.txt*":  "a.txt",
		"c.*,d.*":       "error: matches no file",
		"src/out":       "error: inside the context",
		"../a.txt":      "error: outside the context",
	} {
		upload, _, err := folder.PackAsDocker(t.Context(), strings.Split(sources, ","))
		expect(t, listing(upload, err), want)
	}
}

func TestIgnoreFileHoldsHoweverItWasSaved(t *testing.T) {
	const plain = "# notes\n.dockerignore\n*.txt\n!b.txt\n/src/\n!src/sub/*.c\nalias"
	utf16 := "\xff\xfe" + strings.Join(strings.Split(plain, ""), "\x00") + "\x00"
	for _, text := range []string{plain, "\ufeff" + strings.ReplaceAll(plain, "\n", " \r\n\r\n"), utf16} {
		files := filesOf(project...)
		files[".dockerignore"] = &fstest.MapFile{Data: []byte(text)}
		folder := open(t, files)
		expect(t, listing(folder.Pack(t.Context(), ".")), "[id].js|b.txt|src/sub/z.c")
		expect(t, listing(folder.Pack(t.Context(), "a.txt")), "error: that .dockerignore leaves")
		upload, _, err := folder.PackAsDocker(t.Context(), []string{"src"})
		expect(t, listing(upload, err), "src/|src/sub/z.c")
	}
	for text, want := range map[string]string{"a\rb\r": "carriage return", "ok\n[": `"[": syntax error`, strings.Repeat("a\n", 1001): "1000 patterns"} {
		_, err := copyfiles.Open(fstest.MapFS{".dockerignore": {Data: []byte(text)}})
		expect(t, fmt.Sprint(err), "error: "+want)
	}
}

func TestKeyFollowsContentAndModeButNotTimesOrOtherFiles(t *testing.T) {
	files := filesOf(project...)
	pack := func() *copyfiles.Upload {
		upload, err := open(t, files).Pack(t.Context(), "src")
		if err != nil {
			t.Fatal(err)
		}
		return upload
	}
	first := pack()
	files["src/x.py"].ModTime, files["a.txt"].Data = time.Now(), nil
	expect(t, pack().Key, first.Key)
	files["src/x.py"].Mode = 0o755
	second := pack()
	files["src/x.py"].Data[0]++
	if first.Key == second.Key || second.Key == pack().Key {
		t.Error("a change left the key as it was")
	}
	expect(t, listing(second, nil), "error: the files changed")
}

func TestPackRefusesWhatIsTooLargeTooDeepOrNoFile(t *testing.T) {
	dir := t.TempDir()
	if err := os.WriteFile(dir+"/sparse", nil, 0o644); err != nil || os.Truncate(dir+"/sparse", 5<<30) != nil {
		t.Fatal("cannot make a sparse file", err)
	}
	expect(t, listing(open(t, os.DirFS(dir)).Pack(t.Context(), ".")), "error: limited to 4 GiB")
	expect(t, listing(open(t, filesOf(strings.Repeat("d/", 200)+"f")).Pack(t.Context(), ".")), "error: folders deep")
	expect(t, listing(open(t, fstest.MapFS{"pipe": {Mode: fs.ModeNamedPipe}}).Pack(t.Context(), ".")), "error: not a file, a folder or a link")
}

func TestFillSetsEachMissingUploadOrStoresNothing(t *testing.T) {
	fill := func(steps string) (string, []string, error) {
		var object unstructured.Unstructured
		if err := object.UnmarshalJSON([]byte(`{"apiVersion":"coppice.dev/v1","kind":"Template","spec":{"steps":` + steps + `}}`)); err != nil {
			t.Fatal(err)
		}
		var stored []string
		err := copyfiles.Fill(t.Context(), &object, filesOf(project...), func(_ context.Context, key string, _ io.Reader) error {
			stored = append(stored, key)
			return nil
		})
		return fmt.Sprint(object.Object["spec"]), stored, err
	}
	spec, stored, err := fill(`[7,{"copy":{"from":"src"}},{"copy":{"from":"src"}},{"copy":{"from":"gone","upload":"own"}},{"copy":{"content":""}}]`)
	if err != nil || len(stored) != 1 {
		t.Fatal(stored, err)
	}
	filled := "map[copy:map[from:src upload:" + stored[0] + "]] "
	expect(t, spec, "map[steps:[7 "+filled+filled+"map[copy:map[from:gone upload:own]] map[copy:map[content:]]]]")

	_, stored, err = fill(`[{"copy":{"from":"src"}},{"copy":{"from":"gone"}}]`)
	expect(t, fmt.Sprint(stored, err), `[] spec.steps[1].copy.from: "gone" matches no file`)
}
