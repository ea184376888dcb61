package guest

import (
	"iter"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"connectrpc.com/connect"
)

// maxGroups is within what both kernels allow a process.
const maxGroups = 1023

type account struct {
	name, home string
	uid, gid   uint32
	// oneGroup means that gid was asked for, in place of all the user's groups.
	oneGroup bool
}

// accounts reads users and groups for one request, so a new user works at once.
// os/user would block on a FIFO and read a file of any size.
type accounts struct {
	passwd, group accountFile
}

func (a *accounts) find(name string) (account, error) {
	for uid, fields := range a.passwd.rows("/etc/passwd", 7) {
		if fields[0] != name {
			continue
		}
		if gid, err := strconv.ParseUint(fields[3], 10, 31); err == nil {
			return account{name: name, uid: uid, gid: uint32(gid), home: filepath.Join("/", fields[5])}, nil
		}
	}
	if name == "root" { // Somebody must be able to mend a broken /etc/passwd.
		return account{name: name, home: "/root"}, nil
	}
	if a.passwd.err != nil {
		return account{}, failure(connect.CodeUnauthenticated, "invalid username: '%s': %v", name, a.passwd.err)
	}
	return account{}, failure(connect.CodeUnauthenticated, "invalid username: '%s'", name)
}

// groupsOf puts the user's own group first. The setgroups that Go calls on
// FreeBSD, which 15 keeps for older programs, takes the first as the effective group.
func (a *accounts) groupsOf(user account) []uint32 {
	groups := []uint32{user.gid}
	if user.oneGroup {
		return groups
	}
	for gid, fields := range a.group.rows("/etc/group", 4) {
		member := slices.Contains(strings.Split(fields[3], ","), user.name)
		if member && len(groups) < maxGroups && !slices.Contains(groups, gid) {
			groups = append(groups, gid)
		}
	}
	return groups
}

func (a *accounts) userName(uid uint32) string  { return a.passwd.nameOf("/etc/passwd", uid) }
func (a *accounts) groupName(gid uint32) string { return a.group.nameOf("/etc/group", gid) }

// An accountFile has rows that begin "name:password:id:". It is read on first use.
type accountFile struct {
	loaded bool
	text   string
	err    error
	names  map[uint32]string
}

// rows yields each well-formed row of at least width fields, with its id.
func (f *accountFile) rows(path string, width int) iter.Seq2[uint32, []string] {
	if !f.loaded {
		f.loaded = true
		content, err := readSmall(path, maxAccountFileBytes)
		f.text, f.err = string(content), err
	}
	return func(yield func(uint32, []string) bool) {
		for line := range strings.Lines(f.text) {
			fields := strings.SplitN(strings.TrimSpace(line), ":", width+1)
			if len(fields) < width || strings.HasPrefix(fields[0], "#") {
				continue
			}
			if id, err := strconv.ParseUint(fields[2], 10, 31); err == nil && !yield(uint32(id), fields) {
				return
			}
		}
	}
}

// nameOf returns the id's name, or its digits if it has none.
func (f *accountFile) nameOf(path string, id uint32) string {
	if f.names == nil {
		f.names = map[uint32]string{}
		for id, fields := range f.rows(path, 3) {
			if _, taken := f.names[id]; !taken {
				f.names[id] = strings.Clone(validText(fields[0]))
			}
		}
	}
	if name, ok := f.names[id]; ok {
		return name
	}
	return strconv.FormatUint(uint64(id), 10)
}
