package filetree

import (
	"archive/tar"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"
)

func mountOverlay(t *testing.T, image, upper string) (root string) {
	root = t.TempDir()
	options := fmt.Sprintf("lowerdir=%s,upperdir=%s,workdir=%s,index=off,metacopy=off,redirect_dir=on", image, upper, t.TempDir())
	must(t, unix.Mount("overlay", root, "overlay", 0, options))
	t.Cleanup(func() { must(t, unix.Unmount(root, 0)) })
	return root
}

func TestACopiedUpperFolderShowsTheSameRoot(t *testing.T) {
	for seed := range uint64(8) {
		random, image, upper := rand.New(rand.NewPCG(seed, 3)), t.TempDir(), t.TempDir()
		churn(t, random, image, 100)
		for _, path := range []string{"moved/file", "emptied/file", "deleted/file", "hidden/file"} {
			must(t, os.MkdirAll(filepath.Join(image, path), 0o755))
		}
		root := mountOverlay(t, image, upper)
		in := func(path string) string { return filepath.Join(root, path) }
		must(t, errors.Join(
			os.RemoveAll(in("emptied")), os.Mkdir(in("emptied"), 0o700), os.Rename(in("moved"), in("emptied/here")), os.RemoveAll(in("deleted")),
			os.RemoveAll(in("hidden")), unix.Mknod(in("hidden"), unix.S_IFSOCK|0o660, 0),
		))
		churn(t, random, root, int(seed)*10)
		expectSame(t, root, mountOverlay(t, image, copyTree(t, upper, Options{Overlay: true})))
	}
}

func withAttribute(kind byte, name, value string) tar.Header {
	header := member(kind, "entry", "")
	header.PAXRecords = map[string]string{attributeRecord + name: value}
	return header
}

func TestAnArchiveSetsNoAttributeOfTheHosts(t *testing.T) {
	for _, c := range []struct {
		kind    byte
		name    string
		overlay bool
	}{
		{tar.TypeDir, "trusted.overlay.origin", true}, {tar.TypeReg, "trusted.overlay.metacopy", true},
		{tar.TypeReg, redirectAttribute, true}, {tar.TypeReg, "security.selinux", true}, {tar.TypeDir, opaqueAttribute, false},
	} {
		dir := t.TempDir()
		_, err := Unpack(t.Context(), tarOf(t, withAttribute(c.kind, c.name, "y")), dir, Options{Overlay: c.overlay})
		must(t, err)
		value := make([]byte, 256)
		if n, err := unix.Getxattr(filepath.Join(dir, "entry"), c.name, value); err == nil && string(value[:n]) == "y" {
			t.Errorf("%s was set", c.name)
		}
	}
	for _, redirect := range []string{"..", "/../../etc", "a/b", "/", "//a"} {
		_, err := Unpack(t.Context(), tarOf(t, withAttribute(tar.TypeDir, redirectAttribute, redirect)), t.TempDir(), Options{Overlay: true})
		if !errors.Is(err, ErrInvalid) {
			t.Errorf("a redirect to %q gave %v", redirect, err)
		}
	}
}

func TestCapabilitiesAndACLsAreKeptAndNotInherited(t *testing.T) {
	const (
		netRaw = "\x01\x00\x00\x02\x00\x20\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00"
		// The owner, user 7, the group, the mask and others.
		acl = "\x02\x00\x00\x00\x01\x00\x07\x00\xff\xff\xff\xff\x02\x00\x07\x00\x07\x00\x00\x00" +
			"\x04\x00\x05\x00\xff\xff\xff\xff\x10\x00\x07\x00\xff\xff\xff\xff\x20\x00\x00\x00\xff\xff\xff\xff"
	)
	from := t.TempDir()
	ping := filepath.Join(from, "ping")
	must(t, errors.Join(os.WriteFile(ping, []byte("x"), 0o755), os.Chown(ping, 5, 5),
		unix.Setxattr(ping, "security.capability", []byte(netRaw), 0), unix.Setxattr(from, "system.posix_acl_default", []byte(acl), 0)))
	to := copyTree(t, from, Options{})
	for _, c := range [][3]string{{"ping", "security.capability", netRaw}, {".", "system.posix_acl_default", acl}, {"ping", "system.posix_acl_access", ""}} {
		value := make([]byte, 256)
		if n, _ := unix.Getxattr(filepath.Join(to, c[0]), c[1], value); string(value[:max(n, 0)]) != c[2] {
			t.Errorf("%s of %s is %q", c[1], c[0], value[:max(n, 0)])
		}
	}
}
