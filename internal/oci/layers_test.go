package oci_test

import (
	"archive/tar"
	"errors"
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

type layer = []kit.Entry

func TestLaterLayersChangeEarlierOnes(t *testing.T) {
	file := func(name string) kit.Entry { return kit.File("x/"+name, name) }
	lower := layer{file("a/old"), file("a/sub/old"), file("b"), kit.Symlink("x/link", "a"), kit.Symlink("x/abs", "/x/a")}
	for name, c := range map[string]struct {
		upper layer
		want  string
	}{
		"whiteouts":                 {layer{file(".wh.a"), file(".wh.b"), file(".wh.never")}, "abs link"},
		"whiteout of a link":        {layer{file(".wh.link"), file(".wh.abs")}, "a a/old a/sub a/sub/old b"},
		"opaque first":              {layer{file("a/.wh..wh..opq"), file("a/sub/new")}, "a a/sub a/sub/new abs b link"},
		"opaque last":               {layer{file("a/sub/new"), file("a/.wh..wh..opq")}, "a a/sub a/sub/new abs b link"},
		"whiteout spares its layer": {layer{file("a/new"), file(".wh.a"), file("b"), file(".wh.b")}, "a a/new abs b link"},
		"folder becomes a file":     {layer{file("a"), file("a/.wh.old")}, "a abs b link"},
		"file becomes a folder":     {layer{kit.Folder("x/b"), file("b/new"), file(".wh.a")}, "abs b b/new link"},
		"folder becomes a link":     {layer{file("c/old"), kit.Symlink("x/a", "c"), file("a/.wh.old")}, "a abs b c c/old link"},
		"paths through links":       {layer{file("link/one"), file("abs/two"), file("abs/.wh.sub")}, "a a/old a/one a/two abs b link"},
		"absolute and dotted names": {layer{kit.File("/x/c", ""), kit.File("./x/.wh.a", "")}, "abs b c link"},
		"devices are left out":      {layer{{Header: tar.Header{Name: "x/b", Typeflag: tar.TypeChar}}, file(".wh.a")}, "abs link"},
	} {
		t.Run(name, func(t *testing.T) {
			r, err := stacked(t, linux, v1.Config{}, lower, c.upper)
			must(t, err)
			equal(t, r.beneath("x"), c.want)
		})
	}
}

func TestOwnersModesAndHardLinksAreKept(t *testing.T) {
	r, err := stacked(t, linux, v1.Config{},
		layer{kit.File("usr/bin/tool", "one").With(0o4711, 7, 8), kit.Link("usr/bin/tool", "usr/bin/tool"), kit.Symlink("bin", "usr/bin"), kit.Link("first", "/usr/bin/tool")},
		layer{kit.Link("second", "bin/tool"), kit.File("first", "replaced")})
	must(t, err)
	info := r.stat("second")
	owner := info.Sys().(*syscall.Stat_t)
	equal(t, fmt.Sprint(info.Mode(), owner.Uid, owner.Gid, owner.Nlink), fmt.Sprint(0o711|fs.ModeSetuid, 7, 8, 2))
	equal(t, r.read("usr/bin/tool")+r.read("first"), "onereplaced")
}

func TestNothingIsWrittenOutsideTheRoot(t *testing.T) {
	outside := t.TempDir()
	must(t, os.WriteFile(outside+"/kept", []byte("kept"), 0o600))
	climb := strings.Repeat("../", 20) + outside[1:]
	for name, c := range map[string]struct {
		layers  []layer
		refusal string
	}{
		"dots":                 {[]layer{{kit.File(climb+"/new", "x")}}, "leads outside"},
		"absolute link":        {[]layer{{kit.Symlink("l", outside)}, {kit.File("l/new", "x"), kit.File("l/kept", "x")}}, ""},
		"climbing link":        {[]layer{{kit.Symlink("l", climb), kit.File("l/new", "x")}}, ""},
		"file over a link":     {[]layer{{kit.Symlink("l", outside+"/kept")}, {kit.File("l", "x")}}, ""},
		"whiteouts by a link":  {[]layer{{kit.Symlink("l", outside)}, {kit.File("l/.wh.kept", ""), kit.File("l/.wh..wh..opq", "")}}, ""},
		"whiteout of dots":     {[]layer{{kit.File(".wh...", "")}}, "names no file"},
		"hard link by a link":  {[]layer{{kit.Symlink("l", outside), kit.Link("h", "l/kept")}}, "no file in the archive"},
		"hard link with dots":  {[]layer{{kit.Link("h", climb+"/kept")}}, "leads outside"},
		"looping link":         {[]layer{{kit.Symlink("l", "l"), kit.File("l/new", "x")}}, "loop"},
		"linked system places": {[]layer{{kit.Symlink("etc", outside), kit.Symlink("home", climb), kit.Symlink("tmp", outside), kit.Symlink("run", outside)}}, ""},
		"linked passwd":        {[]layer{{kit.Symlink("etc/passwd", outside+"/kept"), kit.Symlink("etc/group", "/"), kit.Symlink("home/user", outside)}}, ""},
		"etc is a file":        {[]layer{{kit.File("etc", "")}}, "cannot be made"},
	} {
		t.Run(name, func(t *testing.T) {
			if _, err := stacked(t, linux, v1.Config{WorkingDir: climb + "/work"}, c.layers...); c.refusal == "" {
				must(t, err)
			} else {
				refused(t, err, oci.Invalid, c.refusal)
			}
			there := root{T: t, dir: outside}
			equal(t, there.beneath(".")+" "+there.read("kept"), "kept kept")
			equal(t, there.stat(".").Sys().(*syscall.Stat_t).Uid, uint32(os.Getuid()))
		})
	}
}

func TestLimitsHoldForAllLayersTogether(t *testing.T) {
	var many layer
	for n := range 120 {
		many = append(many, kit.File(fmt.Sprint(n), ""))
	}
	large := layer{kit.File("large", strings.Repeat("x", 600<<10))}
	for _, each := range []layer{many, large} {
		_, err := stacked(t, linux, v1.Config{}, each)
		must(t, err)
		if _, err := stacked(t, linux, v1.Config{}, each, each); !errors.Is(err, filetree.ErrLimit) {
			t.Errorf("twice gave %v", err)
		}
	}
}
