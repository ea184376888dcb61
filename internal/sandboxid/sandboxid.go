// Package sandboxid makes the ids by which E2B clients know sandboxes. It is
// not offered to other programs.
//
// A sandbox made through the gateway is named by its id, and any other takes an
// id from its UID. An id ends in a checksum over its namespace, so naming an
// object after another namespace's sandbox does not take over that id.
package sandboxid

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/base32"
	"strings"
)

const (
	// Length is the number of characters in an id, all from [a-z2-7].
	Length       = 20
	randomLength = 14
)

// New returns a fresh id, to be used as the name of a Sandbox in namespace.
func New(namespace string) string {
	return withChecksum(namespace, strings.ToLower(rand.Text()[:randomLength]))
}

// Of returns the id of the Sandbox with this namespace, name and UID.
func Of(namespace, name, uid string) string {
	if len(name) == Length && !strings.ContainsAny(name, ".-") && name == withChecksum(namespace, name[:randomLength]) {
		return name
	}
	return digest(uid)[:Length]
}

func withChecksum(namespace, random string) string {
	return random + digest(namespace + "/" + random)[:Length-randomLength]
}

func digest(text string) string {
	sum := sha256.Sum256([]byte(text))
	return strings.ToLower(base32.StdEncoding.EncodeToString(sum[:]))
}
