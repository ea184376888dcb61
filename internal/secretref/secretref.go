// Package secretref knows how secrets are named and referred to. It is not offered to other programs.
package secretref

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"regexp"
	"strings"
)

// Key is the entry of a Secret object that holds the value.
const Key = "value"

// ErrNotFound means that a namespace has no such secret.
var ErrNotFound = errors.New("no such secret")

var (
	nameShape   = regexp.MustCompile(`^[a-zA-Z0-9_-]{1,128}$`)
	objectShape = regexp.MustCompile(`^[a-z0-9]([a-z0-9-]*[a-z0-9])?$`)
	reference   = regexp.MustCompile(`\$\{e2b\.secrets\.([^}]*)(\}|$)`)
)

// ParseName returns a secret's name in lower case.
func ParseName(text string) (string, error) {
	if !nameShape.MatchString(text) {
		return "", errors.New("a secret's name has 1 to 128 letters, digits, underscores and hyphens")
	}
	return strings.ToLower(text), nil
}

// ObjectName is that of the Secret object. It is the secret's own, where an object can have that.
func ObjectName(name string) string {
	if objectShape.MatchString(name) {
		return name
	}
	// No secret's name has a dot, so these clash with none.
	sum := sha256.Sum256([]byte(name))
	return fmt.Sprintf("s%ss.%x", strings.ReplaceAll(name, "_", "-"), sum[:8])
}

// Expand replaces each ${e2b.secrets.NAME} with what value returns for the name in lower case.
func Expand(text string, value func(name string) (string, error)) (string, error) {
	var failure error
	expanded := reference.ReplaceAllStringFunc(text, func(found string) string {
		parts := reference.FindStringSubmatch(found)
		name, err := ParseName(parts[1])
		if parts[2] == "" {
			err = errors.New("a reference to a secret lacks its closing brace")
		}
		if err == nil {
			found, err = value(name)
		}
		failure = errors.Join(failure, err)
		return found
	})
	if failure != nil {
		return "", failure
	}
	return expanded, nil
}
