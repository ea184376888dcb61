package guest_test

import (
	"fmt"
	"strings"
	"testing"

	"connectrpc.com/connect"
	"golang.org/x/sys/unix"

	"coppice.dev/coppice/internal/envd/filesystem"
	"coppice.dev/coppice/internal/envd/filesystem/filesystemconnect"
)

func (a *agent) stat(path string) entry {
	a.Helper()
	return a.call("Stat", object{"path": path}).Entry
}

func (a *agent) list(path string, depth int) string {
	a.Helper()
	var paths []string
	for _, e := range a.call("ListDir", object{"path": path, "depth": depth}).Entries {
		paths = append(paths, strings.TrimPrefix(e.Path, "/home/user/"))
	}
	return strings.Join(paths, " ")
}

func TestStatDescribesFilesAndLinks(t *testing.T) {
	a := startAgent(t)
	a.run(`printf abc >file; chmod 640 file; touch -d @1 file; ln -s file near; ln -s near link; ln -s loop loop; ln -s gone dangling`)
	must(t, unix.Setxattr(a.outside("/home/user/file"), "user.e2b.k", []byte("v"), 0))
	must(t, unix.Setxattr(a.outside("/home/user/file"), "user.other", []byte("v"), 0))
	equal(t, fmt.Sprint(a.stat("~/file")), fmt.Sprint(entry{
		Name: "file", Type: "FILE_TYPE_FILE", Path: "/home/user/file", Size: "3", Mode: 0o640, Permissions: "-rw-r-----",
		Owner: "user", Group: "user", ModifiedTime: "1970-01-01T00:00:01Z", Metadata: map[string]string{"k": "v"},
	}))
	equal(t, a.stat("~").Permissions, "drwxr-xr-x")
	link := a.stat("link")
	equal(t, fmt.Sprintln(link.Type, link.Mode, link.IsSymlink, link.SymlinkTarget), "FILE_TYPE_FILE 416 true /home/user/file\n")
	equal(t, a.stat("loop").Type, "")
	equal(t, a.stat("dangling").SymlinkTarget, "/home/user/gone")
	for path, code := range map[string]string{
		"gone": "not_found", "file/x": "not_found", "~root": "invalid_argument", "loop/x": "invalid_argument",
		"a\x00": "invalid_argument", strings.Repeat("a/", 3000): "invalid_argument",
	} {
		equal(t, a.try("Stat", object{"path": path}).Code, code)
	}
}

func TestMakeDirGivesNewParentsToTheUser(t *testing.T) {
	a := startAgent(t)
	equal(t, a.call("MakeDir", object{"path": "/root/a/b"}).Entry.Type, "FILE_TYPE_DIRECTORY")
	equal(t, a.run(`stat -c '%U %a' /root /root/a /root/a/b`, as("root")...), "root 700\nuser 755\nuser 755\n")
	a.run(`touch file; ln -s gone dangling`)
	for path, code := range map[string]string{
		"/root/a": "already_exists", "file": "invalid_argument", "file/x/y": "invalid_argument", "dangling/x": "invalid_argument",
	} {
		equal(t, a.try("MakeDir", object{"path": path}).Code, code)
	}
}

func TestListDirIsDepthFirstAndFollowsOnlyTheLinkItIsGiven(t *testing.T) {
	a := startAgent(t)
	a.run(`mkdir -p d/b/c; touch d/a d/b/c/deep d/b.txt; ln -s . d/self; mkfifo d/z; ln -s d link`)
	equal(t, a.list("d", 0), "d/a d/b d/b.txt d/self d/z")
	equal(t, a.list("link", 2), "link/a link/b link/b/c link/b.txt link/self link/z")
	equal(t, a.list("d/b", 1<<31), "d/b/c d/b/c/deep")
	equal(t, a.list("/mnt", 1), "")
	binary, err := filesystemconnect.NewFilesystemClient(a.client, "http://agent").ListDir(a.ctx, connect.NewRequest(&filesystem.ListDirRequest{Path: "d"}))
	must(t, err)
	equal(t, len(binary.Msg.GetEntries()), 5)
	for path, code := range map[string]string{"gone": "not_found", "d/a": "invalid_argument", "d/z": "invalid_argument"} {
		equal(t, a.try("ListDir", object{"path": path}).Code, code)
	}
}

func TestOddFilesDoNotSpoilAListing(t *testing.T) {
	a := startAgent(t)
	a.run(`cd /mnt; touch $'caf\xe9'; touch -d @999999999999 future; ln -s $'\xff' link`)
	equal(t, a.list("/mnt", 1), "/mnt/caf\uFFFD /mnt/future /mnt/link")
}

func TestHugeListingTakesLittleMemoryAndHasALimit(t *testing.T) {
	a := startAgent(t)
	for i := range 100_000 {
		must(t, unix.Mknod(a.outside(fmt.Sprint("/mnt/", i)), unix.S_IFREG, 0))
	}
	equal(t, len(a.call("ListDir", object{"path": "/mnt"}).Entries), 100_000)
	if peak := a.status("VmHWM"); peak > 48<<10 {
		t.Fatalf("the agent grew to %d KiB", peak)
	}
	a.run(`touch /mnt/one-more`)
	contains(t, a.try("ListDir", object{"path": "/mnt"}).Message, "100000 entries")
}

func TestMoveCreatesParentsAndCrossesFileSystems(t *testing.T) {
	a := startAgent(t)
	a.run(`mkdir d; echo text >d/f; ln -s f d/link; head -c 2M /dev/zero >big`)
	equal(t, a.try("Move", object{"source": "gone", "destination": "x/y"}).Code, "not_found")
	equal(t, a.exists("/home/user/x"), false)
	equal(t, a.call("Move", object{"source": "d", "destination": "x/y"}).Entry.Path, "/home/user/x/y")
	equal(t, a.stat("x").Owner, "user")
	equal(t, a.call("Move", object{"source": "x/y", "destination": "/mnt/-z"}).Entry.Owner, "user")
	equal(t, a.run(`cat /mnt/-z/link; ls x`), "text\n")
	equal(t, a.try("Move", object{"source": "big", "destination": "/mnt/-z"}).Code, "invalid_argument")
	contains(t, a.try("Move", object{"source": "big", "destination": "/mnt/big"}).Message, "No space")
	equal(t, a.stat("big").Size, "2097152")
}

func TestRemoveIsRecursiveButSparesLinkTargetsAndAnUnnamedHome(t *testing.T) {
	a := startAgent(t)
	a.run(`mkdir -p d/e kept; touch kept/f; ln -s ../kept d/link; ln -s kept link; mkfifo fifo`)
	for _, path := range []string{"d", "link", "gone", "fifo/x", "fifo"} {
		a.call("Remove", object{"path": path})
	}
	equal(t, a.try("Remove", object{}).Code, "invalid_argument")
	equal(t, a.list("~", 9), "kept kept/f")
}
