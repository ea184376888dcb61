package oci_test

import (
	"bytes"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"syscall"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"coppice.dev/coppice/internal/filetree"
	"coppice.dev/coppice/internal/oci"
	kit "coppice.dev/coppice/test/imagekit"
)

func TestBareImageGetsWhatSandboxesNeed(t *testing.T) {
	defer syscall.Umask(syscall.Umask(0o077))
	r, err := stacked(t, linux, v1.Config{WorkingDir: "srv/app", Env: []string{"A=1", "BARE", "A=b=c"}},
		layer{kit.Folder(".").With(0o700, 5, 5), kit.File("proc", ""), kit.Symlink("etc/resolv.conf", "/run/systemd/resolv.conf")})
	must(t, err)
	equal(t, r.read("etc/passwd"), "root:*:0:0::/root:/bin/sh\nuser:*:1000:1000::/home/user:/bin/sh\n")
	equal(t, r.read("etc/group"), "root:*:0:\nuser:*:1000:\n")
	for name, mode := range map[string]fs.FileMode{
		".": fs.ModeDir | 0o755, "proc": fs.ModeDir | 0o755, "tmp": fs.ModeDir | fs.ModeSticky | 0o777, "home": fs.ModeDir | 0o755,
		"srv/app": fs.ModeDir | 0o755, "etc/resolv.conf": 0o644, "etc/passwd": 0o644, "etc/sudoers.d/user": 0o440,
	} {
		equal(t, fmt.Sprint(name, r.stat(name).Mode()), fmt.Sprint(name, mode))
	}
	equal(t, r.stat("home/user").Sys().(*syscall.Stat_t).Uid, 1000)
	equal(t, fmt.Sprint(r.image.Env, r.image.Workdir()), "map[A:b=c]/srv/app")
}

func TestNewUsersTakeNobodysID(t *testing.T) {
	const known = "root:x:0:0::/root:/bin/sh\r\nnode:x:1000:1000::/home/node:/bin/sh"
	for user, added := range map[string]string{
		"":         "user:*:1001:1001::/home/user:/usr/bin/bash\n",
		"node":     "user:*:1001:1001::/home/user:/usr/bin/bash\n",
		"1001:0":   "user:*:1002:1002::/home/user:/usr/bin/bash\n",
		"app:team": "user:*:1001:1001::/home/user:/usr/bin/bash\napp:*:1002:1002::/home/app:/usr/bin/bash\n",
	} {
		r, err := stacked(t, linux, v1.Config{User: user}, layer{kit.File("etc/passwd", known), kit.File("usr/bin/bash", "")})
		must(t, err)
		equal(t, r.read("etc/passwd"), known+"\n"+added)
		equal(t, strings.Contains(r.read("etc/group"), "team:"), user == "app:team")
	}
}

func TestImpossibleConfigIsRefused(t *testing.T) {
	for part, config := range map[string]v1.Config{
		`USER "a\nb"`: {User: "a\nb"}, `USER "70000"`: {User: "70000"}, `USER "a:b:c"`: {User: "a:b:c"}, `USER ".."`: {User: ".."},
		"has no name": {Env: []string{"=x"}}, "WORKDIR": {WorkingDir: "/a\x00"},
	} {
		_, err := stacked(t, linux, config, layer{kit.File("a", "")})
		refused(t, err, oci.Invalid, part)
	}
}

func TestFreeBSDImageGetsWhatJailsNeed(t *testing.T) {
	r, err := stacked(t, freebsd, v1.Config{}, layer{
		kit.File("etc/passwd", "root:*:0:0::/root:/bin/sh\n"), kit.File("etc/master.passwd", "root:*:0:0::0:0::/root:/bin/sh\n").With(0o600, 0, 0),
	})
	must(t, err)
	equal(t, r.read("etc/master.passwd"), "root:*:0:0::0:0::/root:/bin/sh\nuser:*:1000:1000::0:0::/home/user:/bin/sh\n")
	equal(t, r.stat("etc/master.passwd").Mode(), 0o600)
	target, err := os.Readlink(r.dir + "/etc/resolv.conf")
	must(t, err)
	equal(t, target, "/run/resolv.conf")
	equal(t, r.stat(".coppice").IsDir() && r.stat("dev").IsDir() && r.stat("run").IsDir(), true)
}

func TestImageThatWasFurnishedComesBackTheSame(t *testing.T) {
	for _, platform := range []v1.Platform{linux, freebsd} {
		first, err := stacked(t, platform, v1.Config{User: "app"}, layer{kit.File("etc/profile", "PATH=/bin\n. /etc/profile.d/*.sh")})
		must(t, err)
		var packed bytes.Buffer
		_, err = filetree.Pack(t.Context(), &packed, first.dir, filetree.Options{})
		must(t, err)
		second := mustPull(t, kit.NewRegistry(t).Push(t, "app:2", kit.Image(t, platform, v1.Config{User: "app"}, packed.Bytes())), platform)
		equal(t, second.beneath("."), first.beneath("."))
		for _, name := range []string{"etc/profile", "etc/passwd", "etc/group", "etc/hosts"} {
			equal(t, second.read(name), first.read(name))
		}
	}
}
