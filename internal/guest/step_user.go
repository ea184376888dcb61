package guest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"regexp"
	"strconv"
	"strings"

	"coppice.dev/coppice/internal/agentapi"
)

const firstUserID = 1000

// accountName also makes a name safe in a row of /etc/passwd and in a shell's command.
var accountName = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_.-]{0,31}$`)

func parseID(text string) (uint32, bool) {
	id, err := strconv.ParseUint(text, 10, 31)
	return uint32(id), err == nil
}

// lookUp finds a user by name or number.
func (a *accounts) lookUp(user string) (account, bool) {
	if uid, isNumber := parseID(user); isNumber && uid == 0 {
		user = "root"
	} else if isNumber {
		user = a.userName(uid)
	}
	found, err := a.find(user)
	return found, err == nil
}

// groupID finds a group by name. Any number is one.
func (a *accounts) groupID(group string) (uint32, bool) {
	for gid, fields := range a.group.rows("/etc/group", 3) {
		if fields[0] == group {
			return gid, true
		}
	}
	if group == "root" { // FreeBSD calls it wheel.
		return 0, true
	}
	return parseID(group)
}

func (a *accounts) hasUser(uid uint32) bool  { return a.userName(uid) != fmt.Sprint(uid) }
func (a *accounts) hasGroup(gid uint32) bool { return a.groupName(gid) != fmt.Sprint(gid) }

// ensureUser takes USER or USER:GROUP, each by name or number, and returns it as a Config has it.
func (a *agent) ensureUser(ctx context.Context, wanted string, show func([]byte)) (string, error) {
	known := &accounts{}
	name, group, _ := strings.Cut(wanted, ":")
	if user, exists := known.lookUp(name); exists {
		if group == "" {
			return user.name, nil
		} else if _, found := known.groupID(group); !found {
			return "", invalid("there is no group %.100q: make it in a run step first, or give its number", group)
		}
		return user.name + ":" + group, nil
	}
	user, newGroup, err := planUser(known, name, group)
	if err != nil {
		return "", err
	}
	shell, err := findShell("")
	if err != nil {
		shell = "/bin/sh"
	}
	// FreeBSD's /etc/passwd is only a copy of its databases, which pw keeps.
	if _, err = os.Stat("/etc/master.passwd"); err == nil {
		text := fmt.Sprintf("pw useradd -n %s -u %d -g %d -d %s -s %s", user.name, user.uid, user.gid, user.home, shell)
		if newGroup != "" {
			text = fmt.Sprintf("pw groupadd -n %s -g %d && %s", newGroup, user.gid, text)
		}
		err = a.runScript(ctx, script{config: agentapi.Config{User: "root", Workdir: "/"}, text: text}, show)
	} else {
		err = writeAccount(known, user, newGroup, shell)
	}
	if err = cmp.Or(err, os.MkdirAll("/home", 0o755)); err == nil {
		err = makeDirs(user.home, user)
	}
	if err != nil {
		return "", fmt.Errorf("making the user %s: %s", user.name, messageOf(err))
	}
	return user.name, nil
}

// planUser chooses a new user's name and ids. newGroup is empty if its group exists.
func planUser(known *accounts, name, group string) (user account, newGroup string, err error) {
	uid, isNumber := parseID(name)
	if isNumber {
		name = fmt.Sprint("user", uid)
	} else {
		for uid = firstUserID; known.hasUser(uid); uid++ {
		}
	}
	if _, taken := known.lookUp(name); taken {
		return user, "", invalid("the name %s belongs to another id: make the user in a run step", name)
	}
	group = cmp.Or(group, name)
	gid, found := known.groupID(group)
	if !found {
		newGroup = group
		for gid = uid; known.hasGroup(gid); gid++ {
		}
	} else if gid != 0 && !known.hasGroup(gid) {
		newGroup = fmt.Sprint("group", gid)
	}
	for _, word := range []string{name, cmp.Or(newGroup, name)} {
		if !accountName.MatchString(word) {
			return user, "", invalid("%.100q cannot name a user or group: use up to 32 letters, digits, '_', '.' and '-', starting with a letter", word)
		}
	}
	return account{name: name, uid: uid, gid: gid, home: "/home/" + name}, newGroup, nil
}

// writeAccount edits the files itself, since images have useradd, adduser or neither.
func writeAccount(known *accounts, user account, newGroup, shell string) error {
	if err := os.MkdirAll("/etc", 0o755); err != nil {
		return err
	}
	row := fmt.Sprintf("%s:x:%d:%d::%s:%s\n", user.name, user.uid, user.gid, user.home, shell)
	if !known.hasUser(0) {
		row = "root:x:0:0::/root:" + shell + "\n" + row
	}
	err := errors.Join(appendRow("/etc/passwd", os.O_CREATE, row), appendRow("/etc/shadow", 0, user.name+":*:::::::\n"))
	if err != nil || newGroup == "" {
		return err
	}
	return errors.Join(appendRow("/etc/group", os.O_CREATE, fmt.Sprintf("%s:x:%d:\n", newGroup, user.gid)), appendRow("/etc/gshadow", 0, newGroup+":!::\n"))
}

// appendRow leaves a missing file missing, unless flags say otherwise.
func appendRow(path string, flags int, row string) error {
	file, info, err := openRegular(path, os.O_RDWR|os.O_APPEND|flags)
	if errors.Is(err, fs.ErrNotExist) && flags == 0 {
		return nil
	} else if err != nil {
		return err
	}
	var last [1]byte
	if n, _ := file.ReadAt(last[:], info.Size()-1); n == 1 && last[0] != '\n' {
		row = "\n" + row
	}
	_, err = file.WriteString(row)
	return errors.Join(err, file.Close())
}
