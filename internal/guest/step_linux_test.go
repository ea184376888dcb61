package guest_test

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"os"
	"strings"
	"testing"

	"coppice.dev/coppice/internal/agentapi"
)

// A build carries each step's result to the next, as the host does.
type build struct {
	*agent
	config agentapi.Config
}

func (b *build) try(step agentapi.Step, files ...byte) (output, failure string) {
	b.Helper()
	step.Config = b.config
	response := b.open("POST", agentapi.StepPath, bytes.NewReader(append(append(encode(step), '\n'), files...)))
	equal(b, response.StatusCode, http.StatusOK)
	for events := json.NewDecoder(response.Body); ; {
		var event agentapi.StepEvent
		must(b, events.Decode(&event))
		output += string(event.Output)
		if event.Config != nil {
			b.config = *event.Config
		}
		if event.Config != nil || event.Error != "" {
			return output, event.Error
		}
	}
}

func (b *build) do(step agentapi.Step, files ...byte) string {
	b.Helper()
	output, failure := b.try(step, files...)
	if failure != "" {
		b.Fatalf("%s: %s", failure, output)
	}
	return output
}

func (b *build) refuses(step agentapi.Step, why string, files ...byte) {
	b.Helper()
	_, failure := b.try(step, files...)
	contains(b, failure, why)
}

// tarOf takes "folder/", "link -> target", "hard => first" and "file". A file holds its own name.
func tarOf(entries ...string) []byte {
	var packed bytes.Buffer
	archive := tar.NewWriter(&packed)
	for _, entry := range entries {
		header := &tar.Header{Name: entry, Mode: 0o640, Size: int64(len(entry)), Uid: 77}
		if name, target, ok := strings.Cut(entry, " -> "); ok {
			header = &tar.Header{Name: name, Linkname: target, Typeflag: tar.TypeSymlink}
		} else if name, target, ok := strings.Cut(entry, " => "); ok {
			header = &tar.Header{Name: name, Linkname: target, Typeflag: tar.TypeLink}
		} else if strings.HasSuffix(entry, "/") {
			header = &tar.Header{Name: entry, Mode: 0o750, Typeflag: tar.TypeDir}
		}
		_ = archive.WriteHeader(header)
		_, _ = io.WriteString(archive, entry[:header.Size])
	}
	_ = archive.Close()
	return packed.Bytes()
}

func copying(from, to string) agentapi.Step {
	return agentapi.Step{Copy: &agentapi.Copy{From: from, To: to}}
}

func TestRunStepEndsWithItsShellAndKeepsAllItsOutput(t *testing.T) {
	b := &build{agent: startAgent(t)}
	equal(t, b.do(agentapi.Step{Run: `sleep 100 & shopt -q login_shell && echo $USER $PWD $# >&2`}), "user /home/user 0\n")
	equal(t, b.do(agentapi.Step{Run: "id -un", User: "0"}), "root\n")
	equal(t, b.config.User, "")
	output, failure := b.try(agentapi.Step{Run: "seq 100000; exit 3"})
	equal(t, strings.Count(output, "\n"), 100000)
	equal(t, failure, "exit status 3")
	b.refuses(agentapi.Step{Run: "true", User: "stranger"}, "'stranger'; a step that has only user")
	b.refuses(agentapi.Step{}, "empty")
}

func TestRunStepDiesWhenItsHostLeaves(t *testing.T) {
	a := startAgent(t)
	response := a.open("POST", agentapi.StepPath, bytes.NewReader(encode(agentapi.Step{Run: "echo $$; sleep 100"})))
	var event agentapi.StepEvent
	must(t, json.NewDecoder(response.Body).Decode(&event))
	must(t, response.Body.Close())
	a.eventually("the shell is gone", func() bool { return !a.alive(string(event.Output)) })
}

func TestStepsPathSurvivesAProfileThatReplacesIt(t *testing.T) {
	b := &build{agent: startAgent(t)}
	b.do(agentapi.Step{Env: map[string]string{"PATH": "/it's here:/bin"}})
	for profile, want := range map[string]string{"PATH=/usr/bin": "/it's here:/bin:/usr/bin", "PATH=/added:$PATH": "/added:/it's here:/bin"} {
		must(t, os.WriteFile(b.outside("/etc/profile"), []byte(profile), 0o644))
		equal(t, b.do(agentapi.Step{Run: "# a comment\necho $LINENO $# \"$PATH\""}), "2 0 "+want+"\n")
	}
}

func TestRunStepLogsInToShWhereThereIsNoBash(t *testing.T) {
	b := &build{agent: startAgent(t)}
	must(t, os.WriteFile(b.outside("/etc/profile"), []byte("WORD=profile"), 0o644))
	b.run(`mount --bind /dev/null /bin/bash`, as("root")...)
	equal(t, b.do(agentapi.Step{Run: "echo $WORD ${BASH-sh}"}), "profile sh\n")
}

func TestEnvStepExpandsOnlyVariablesAndOnlyEarlierOnes(t *testing.T) {
	b := &build{agent: startAgent(t), config: agentapi.Config{Env: map[string]string{"A": "old"}}}
	b.do(agentapi.Step{Env: map[string]string{"A": "$A-new", "B": `${A}x $NONE~$HOME`, "C": "\\$A $(id) `id` $1 ${A:-x} \\n 5$"}})
	want := map[string]string{"A": "old-new", "B": "oldx ~/home/user", "C": "$A $(id) `id` $1 ${A:-x} \\n 5$"}
	if !maps.Equal(b.config.Env, want) {
		t.Fatalf("got %q", b.config.Env)
	}
	b.do(agentapi.Step{Env: map[string]string{"A": strings.Repeat("$A", 1000)}})
	b.refuses(agentapi.Step{Env: map[string]string{"A": strings.Repeat("$A", 100_000)}}, "128 KiB")
}

func TestWorkdirAndUserAreMadeIfMissing(t *testing.T) {
	b := &build{agent: startAgent(t)}
	must(t, os.WriteFile(b.outside("/etc/shadow"), []byte("root:*:::::::"), 0o600))
	for _, each := range [][2]string{
		{"app", "uid=1000(app) gid=1000(app) /home/app app"},
		{"app:app", "uid=1000(app) gid=1000(app) /home/app app"},
		{"web:wheel", "uid=1001(web) gid=4200(wheel) /home/web web"},
		{"2000:2001", "uid=2000(user2000) gid=2001(group2001) /home/user2000 user2000"},
		{"user:wheel", "uid=4100(user) gid=4200(wheel) /home/user user"},
		{"4100", "uid=4100(user) gid=4100(user) /home/user user"},
	} {
		b.do(agentapi.Step{User: each[0]})
		equal(t, b.do(agentapi.Step{Run: `echo $(id | cut -d' ' -f1,2) $PWD $(stat -c %U .)`}), each[1]+"\n")
	}
	contains(t, b.contentOf("/etc/shadow"), "root:*:::::::\napp:*:::::::\nweb:")
	b.refuses(agentapi.Step{User: "user:none"}, "there is no group")
	b.refuses(agentapi.Step{User: "a\nb"}, "cannot name a user")

	b.do(agentapi.Step{Workdir: "mnt/a"})
	b.do(agentapi.Step{Workdir: "b c/"})
	equal(t, b.do(agentapi.Step{Run: `stat -c %U /mnt .. .; pwd`}), "root\nuser\nuser\n/mnt/a/b c\n")
	b.refuses(agentapi.Step{Workdir: "/etc/passwd"}, "not a directory")
}

func TestUserStepLeavesFreeBSDsDatabasesToPw(t *testing.T) {
	b := &build{agent: startAgent(t)}
	must(t, os.WriteFile(b.outside("/etc/master.passwd"), nil, 0o600))
	must(t, os.WriteFile(b.outside("/etc/profile"), []byte(`pw() { echo "$@"; }`), 0o644))
	contains(t, b.do(agentapi.Step{User: "app"}), "groupadd -n app -g 1000\nuseradd -n app -u 1000 -g 1000 -d /home/app -s /")
	equal(t, b.contentOf("/etc/passwd"), passwd)
}

func TestCopyStepPlacesFilesFoldersAndPatterns(t *testing.T) {
	b := &build{agent: startAgent(t)}
	files := tarOf("./", "a.txt", "b.tar.gz", "[id].js", "src/", "src/.x.py", "src/sub/", "src/sub/y.py", "src/sub/z.c", "srcs")
	for i, each := range [][3]string{
		{"a.txt", "new", "new=a.txt"},
		{"./a.txt", "new/", "new/a.txt=a.txt"},
		{"a.txt", "old", "old/a.txt=a.txt"},
		{"b.tar.gz", ".", "b.tar.gz=b.tar.gz"},
		{"[id].js", "x/y", "x/y=[id].js"},
		{"src/sub/", "old", "old/y.py=src/sub/y.py old/z.c=src/sub/z.c"},
		{"*.txt", "new", "new/a.txt=a.txt"},
		{"src/**/*.py", "new", "new/.x.py=src/.x.py new/sub/y.py=src/sub/y.py"},
		{"src/s*", ".", "sub/y.py=src/sub/y.py sub/z.c=src/sub/z.c"},
		{"{a,b}.t*", ".", "a.txt=a.txt b.tar.gz=b.tar.gz"},
	} {
		b.do(agentapi.Step{Workdir: fmt.Sprintf("~/%d/old", i)})
		b.do(agentapi.Step{Workdir: ".."})
		b.do(copying(each[0], each[1]), files...)
		equal(t, b.do(agentapi.Step{Run: `find . -type f -printf '%P=' -exec cat {} \; -printf '\n' | sort | paste -sd' '`}), each[2]+"\n")
	}
	b.refuses(copying("*.md", "."), "matches nothing", files...)
	b.refuses(agentapi.Step{Copy: &agentapi.Copy{From: "a.txt", To: "old", ToFile: true}}, "is a folder", files...)
}

func TestCopyStepKeepsLinksAndSetsOwnersAndModes(t *testing.T) {
	b := &build{agent: startAgent(t)}
	var zipped bytes.Buffer
	zipper := gzip.NewWriter(&zipped)
	_, _ = zipper.Write(tarOf("d/", "d/f", "hard => d/f", "link -> /etc/passwd", "kept/", "kept/g", "was-link"))
	must(t, zipper.Close())
	b.run(`mkdir -p /mnt/a /mnt/real; ln -s ../real /mnt/a/kept; ln -s /etc/group /mnt/a/was-link`, as("root")...)
	b.do(copying(".", "/mnt/a"), zipped.Bytes()...)
	b.do(agentapi.Step{Copy: &agentapi.Copy{From: "d/f", To: "/mnt/b/f", Owner: "homeless:wheel", Mode: "4755"}}, zipped.Bytes()...)
	b.do(agentapi.Step{Copy: &agentapi.Copy{From: "d/f", To: "/mnt/b/n", Owner: "55"}}, zipped.Bytes()...)
	equal(t, b.run(`cd /mnt; stat -c '%n %A %u:%g' a a/{d,hard,link,was-link} real real/g b/?; readlink a/link; cat a/hard`, as("root")...), `a drwxr-xr-x 0:0
a/d drwxr-x--- 4100:4100
a/hard -rw-r----- 4100:4100
a/link lrwxrwxrwx 4100:4100
a/was-link -rw-r----- 4100:4100
real drwxr-xr-x 0:0
real/g -rw-r----- 4100:4100
b/f -rwsr-xr-x 4101:4200
b/n -rw-r----- 55:55
/etc/passwd
d/f`)
	equal(t, b.contentOf("/etc/group"), group)
	b.refuses(agentapi.Step{Copy: &agentapi.Copy{From: ".", To: "x", Owner: "user:none"}}, "does not exist", zipped.Bytes()...)
	zipped.Bytes()[zipped.Len()-5]++
	b.refuses(copying(".", "x"), "not a whole tar", zipped.Bytes()...)
}

func TestCopyStepStaysBeneathItsDestination(t *testing.T) {
	b := &build{agent: startAgent(t)}
	for why, entries := range map[string][]string{
		"leads out":         {"a/../../escaped"},
		"out of the upload": {"/mnt/escaped"},
		"beneath a link":    {"up -> /mnt", "up/escaped"},
		"the name is too":   {"hard => ../../etc/passwd"},
	} {
		b.refuses(copying(".", "/mnt/to"), why, append(tarOf(entries...), noise(4<<20)...)...)
	}
	b.refuses(copying("a", "/mnt/one"), "beneath a link", tarOf("a -> /mnt", "a/escaped")...)
	equal(t, b.exists("/mnt/escaped"), false)
	b.refuses(copying("../a", "x"), "stays inside", tarOf("a")...)
	b.refuses(copying(".", "x"), "not a whole tar", tarOf("abc")[:513]...)

	var large bytes.Buffer
	archive := tar.NewWriter(&large)
	must(t, archive.WriteHeader(&tar.Header{Name: "large", Size: 2 << 20}))
	_, _ = archive.Write(make([]byte, 2<<20))
	b.refuses(copying(".", "/mnt"), "not enough disk space", large.Bytes()...)
}

func TestCopyStepBoundsItsEntries(t *testing.T) {
	b := &build{agent: startAgent(t)}
	entry := tarOf(strings.Repeat("n", 4000) + "/")
	var block bytes.Buffer
	zipper := gzip.NewWriter(&block)
	_, _ = zipper.Write(bytes.Repeat(entry[:len(entry)-1024], 100))
	must(t, zipper.Close())
	b.refuses(copying("other", "x"), "a copy is limited", bytes.Repeat(block.Bytes(), agentapi.MaxCopyNameBytes/400_000+1)...)
}
