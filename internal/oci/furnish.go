package oci

import (
	"cmp"
	"io/fs"
	"os"
	"regexp"
	"slices"
	"strings"
)

// Edition changes when Unpack makes other files of the same source.
const Edition = "1"

// mountPoints must be real folders, since each system's driver mounts over them.
var mountPoints = map[string][]string{
	"linux":   {"/dev", "/proc", "/run", "/sys"},
	"freebsd": {"/dev", "/run", "/.coppice"},
}

// furnish adds what sandboxes and the SDKs count on. It adds nothing to a tree that it has seen before.
func (i *Image) furnish(t tree) error {
	// A tar of a temporary folder has that one's mode and owner.
	if err := cmp.Or(os.Chown(string(t), os.Geteuid(), os.Getegid()), os.Chmod(string(t), 0o755)); err != nil {
		return err
	}
	system := i.options.Platform.OS
	for _, name := range mountPoints[system] {
		if t.is(name, fs.ModeDir) {
			continue
		}
		if err := t.replace(name, func(path string) error { _, err := makeFolders(path, 0o755); return err }); err != nil {
			return err
		}
	}
	for _, folder := range []struct {
		name string
		mode fs.FileMode
	}{{"/etc", 0o755}, {"/root", 0o700}, {"/tmp", 0o777 | fs.ModeSticky}, {"/var/tmp", 0o777 | fs.ModeSticky}} {
		if _, err := t.ensureFolder(folder.name, folder.mode); err != nil {
			return err
		}
	}
	if err := cmp.Or(t.prepareResolver(system), t.keepPath(), i.addAccounts(t)); err != nil {
		return err
	}
	if _, err := t.ensureFolder(cmp.Or(i.Workdir(), "/"), 0o755); err != nil {
		return err
	}
	i.remarkOnShell(t)
	return nil
}

func (t tree) prepareResolver(system string) error {
	const hosts = "127.0.0.1\tlocalhost sandbox\n::1\tlocalhost\n"
	if system == "freebsd" {
		// The driver writes the file that this leads to.
		err := t.replace("/etc/resolv.conf", func(path string) error { return os.Symlink("/run/resolv.conf", path) })
		if known, _ := t.read("/etc/hosts"); err == nil && !slices.Contains(strings.Fields(known), "sandbox") {
			err = t.write("/etc/hosts", withLine(known, hosts), 0o644)
		}
		return err
	}
	// The guest binds its own over these, which takes a file. systemd's link into /run leads to none.
	for name, text := range map[string]string{"/etc/hostname": "sandbox\n", "/etc/hosts": hosts, "/etc/resolv.conf": ""} {
		if !t.is(name, 0) {
			if err := t.write(name, text, 0o644); err != nil {
				return err
			}
		}
	}
	return nil
}

// Every SDK command runs in a login shell, and most systems' profiles set PATH afresh.
const (
	savePath    = "coppice_path=$PATH # Coppice keeps the PATH that a login shell is given.\n"
	restorePath = "PATH=${coppice_path:-$PATH}; unset coppice_path\n"
)

var fixedPath = regexp.MustCompile(`(?m)^\s*(export\s+)?PATH=["']?/`)

func (t tree) keepPath() error {
	// FreeBSD's root has its own.
	for _, name := range []string{"/etc/profile", "/root/.profile"} {
		text, err := t.read(name)
		if err != nil {
			return err
		}
		resets := fixedPath.MatchString(text) || name == "/etc/profile" && strings.Contains(text, "PATH=")
		if !resets || strings.Contains(text, savePath) {
			continue
		}
		if err := t.write(name, withLine(savePath+text, restorePath), 0o644); err != nil {
			return err
		}
		// This comes first there, so what the other scripts add to PATH stays.
		if strings.Contains(text, "/etc/profile.d") {
			if err := t.write("/etc/profile.d/00-coppice-path.sh", restorePath, 0o644); err != nil {
				return err
			}
		}
	}
	return nil
}

// withLine appends to a text that may lack its last newline.
func withLine(text, line string) string {
	if text != "" && !strings.HasSuffix(text, "\n") {
		text += "\n"
	}
	return text + line
}

// program returns the first path at which the image has a program, or "".
func (i *Image) program(t tree, name string) string {
	const maxFolders = 64
	folders := strings.Split("/bin:/usr/bin:/usr/local/bin:"+i.Env["PATH"], ":")
	for _, folder := range folders[:min(len(folders), maxFolders)] {
		if info := t.stat(folder + "/" + name); info != nil && info.Mode().IsRegular() {
			return folder + "/" + name
		}
	}
	return ""
}

func (i *Image) remarkOnShell(t tree) {
	switch {
	case i.program(t, "bash") != "":
	case i.program(t, "sh") != "":
		i.options.say("the image has no bash, so sh runs what is meant for it: install bash in a step if commands need it")
	default:
		i.options.say("the image has no shell, so only programs that are named directly can run: add /bin/sh for run steps, start, ready and the SDKs' commands")
	}
}
