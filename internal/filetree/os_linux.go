package filetree

import (
	"strings"

	"golang.org/x/sys/unix"
)

// systemAttributes are those outside user.* that root in a sandbox can set.
var systemAttributes = []string{"security.capability", "system.posix_acl_access", "system.posix_acl_default"}

func listAttributes(fd int) ([]string, error) {
	list, err := sized(func(into []byte) (int, error) { return unix.Flistxattr(fd, into) })
	return strings.FieldsFunc(string(list), func(r rune) bool { return r == 0 }), err
}
