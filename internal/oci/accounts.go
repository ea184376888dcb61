package oci

import (
	"cmp"
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"
)

const (
	// defaultUser is whom the SDKs expect.
	defaultUser = "user"
	firstID     = 1000
	// maxID is the last of the ids that a Linux sandbox has.
	maxID = 1<<16 - 1
)

var accountName = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9._-]{0,31}$`)

func isNumber(text string) bool { return text != "" && strings.Trim(text, "0123456789") == "" }

func checkUser(text string) error {
	if text == "" {
		return nil
	}
	for _, part := range strings.SplitN(strings.TrimSuffix(text, ":"), ":", 2) {
		if id, err := strconv.Atoi(part); !accountName.MatchString(part) || isNumber(part) && (err != nil || id > maxID) {
			return refuse(Invalid, "the image's USER %.80q must be USER or USER:GROUP, each a name or a number up to %d: correct the image", text, maxID)
		}
	}
	return nil
}

// accounts are an image's users and groups, and the rows to be added to them.
type accounts struct {
	tree          tree
	shell         string
	users, groups map[string]int
	// taken holds the ids of both kinds.
	taken map[int]bool
	added map[string]string
}

func (a *accounts) load(name string) (map[string]int, error) {
	text, err := a.tree.read(name)
	ids := map[string]int{}
	for line := range strings.Lines(text) {
		if fields := strings.Split(strings.TrimSpace(line), ":"); len(fields) > 3 {
			if id, err := strconv.Atoi(fields[2]); err == nil {
				ids[fields[0]], a.taken[id] = id, true
			}
		}
	}
	return ids, err
}

// addAccounts adds root, the SDKs' user and the image's USER, where they are missing.
func (i *Image) addAccounts(t tree) (err error) {
	a := &accounts{tree: t, shell: cmp.Or(i.program(t, "bash"), "/bin/sh"), taken: map[int]bool{}, added: map[string]string{}}
	if strings.ContainsAny(a.shell, "\r\n") {
		a.shell = "/bin/sh"
	}
	if a.users, err = a.load("/etc/passwd"); err != nil {
		return err
	}
	if a.groups, err = a.load("/etc/group"); err != nil {
		return err
	}
	user, group, _ := strings.Cut(i.User(), ":")
	// A number needs no row, and must not come to mean the user who may sudo.
	for _, part := range []string{user, group} {
		if id, err := strconv.Atoi(part); err == nil {
			a.taken[id] = true
		}
	}
	_, hadDefault := a.users[defaultUser]
	for _, name := range []string{"root", defaultUser, user} {
		if _, known := a.users[name]; known || name == "" || isNumber(name) {
			continue
		}
		if err := a.addUser(name); err != nil {
			return err
		}
		i.options.say("added the user %q, with the id %d", name, a.users[name])
	}
	if _, known := a.groups[group]; !known && group != "" && !isNumber(group) {
		a.addGroup(group, a.freeID())
	}
	if !hadDefault {
		// It holds once a step installs sudo.
		sudoers := map[string]string{"linux": "/etc", "freebsd": "/usr/local/etc"}[i.options.Platform.OS] + "/sudoers.d/" + defaultUser
		if err := t.write(sudoers, defaultUser+" ALL=(ALL:ALL) NOPASSWD: ALL\n", 0o440); err != nil {
			return err
		}
	}
	if t.stat("/etc/master.passwd") == nil {
		delete(a.added, "/etc/master.passwd")
	} else if a.added["/etc/master.passwd"] != "" {
		i.options.say("programs will know the new users by name after a step runs `pwd_mkdb -p /etc/master.passwd` as root")
	}
	return a.save()
}

func (a *accounts) freeID() int {
	id := firstID
	for a.taken[id] {
		id++
	}
	a.taken[id] = true
	return id
}

func (a *accounts) addGroup(name string, id int) {
	a.groups[name] = id
	a.added["/etc/group"] += fmt.Sprintf("%s:*:%d:\n", name, id)
}

// addUser writes * for the password, so that no row in /etc/shadow is looked for.
func (a *accounts) addUser(name string) error {
	uid, home := 0, "/root"
	if name != "root" {
		uid, home = a.freeID(), "/home/"+name
	}
	if _, known := a.groups[name]; !known {
		a.addGroup(name, uid)
	}
	gid := a.groups[name]
	a.users[name] = uid
	a.added["/etc/passwd"] += fmt.Sprintf("%s:*:%d:%d::%s:%s\n", name, uid, gid, home, a.shell)
	a.added["/etc/master.passwd"] += fmt.Sprintf("%s:*:%d:%d::0:0::%s:%s\n", name, uid, gid, home, a.shell)
	if _, err := a.tree.ensureFolder(home, 0o755); err != nil || uid == 0 {
		return err
	}
	// An image that copied files there before it had such a user has left it root's.
	if !a.tree.is(home, os.ModeDir) {
		return nil
	}
	path, err := a.tree.follow(home)
	if err != nil {
		return err
	}
	return withoutHostPath(home, os.Lchown(path, uid, gid))
}

func (a *accounts) save() error {
	for name, rows := range a.added {
		text, err := a.tree.read(name)
		if err == nil {
			err = a.tree.write(name, withLine(text, rows), 0o644)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
