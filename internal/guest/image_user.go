package guest

import (
	"strings"

	"connectrpc.com/connect"
)

// findDefault finds a sandbox's default user, which an image may give as USER or USER:GROUP, each by name or number.
func (a *accounts) findDefault(text string) (account, error) {
	name, group, _ := strings.Cut(text, ":")
	user, err := a.find(name)
	if uid, isNumber := parseID(name); err != nil && isNumber {
		var listed bool
		if user, listed = a.lookUp(name); !listed {
			// Other container runtimes give such a user root's group too, and images count on it.
			user = account{name: name, uid: uid, home: "/"}
		}
		err = nil
	}
	if err != nil || group == "" {
		return user, err
	}
	var known bool
	if user.gid, known = a.groupID(group); !known {
		return account{}, failure(connect.CodeUnauthenticated, "the default user's group %.100q is not in /etc/group: add it, or name a user", group)
	}
	user.oneGroup = true
	return user, nil
}
