package filetree

import "golang.org/x/sys/unix"

// systemAttributes is empty, because the system namespace is closed to jails.
var systemAttributes []string

func listAttributes(fd int) ([]string, error) {
	list, err := sized(func(into []byte) (int, error) { return unix.FlistxattrNS(fd, unix.EXTATTR_NAMESPACE_USER, into) })
	var names []string
	// Each name follows one byte of length, and lacks its namespace.
	for len(list) > 0 && int(list[0]) < len(list) {
		end := 1 + int(list[0])
		names, list = append(names, "user."+string(list[1:end])), list[end:]
	}
	return names, err
}
