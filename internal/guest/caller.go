package guest

import (
	"cmp"
	"net/http"
	"path/filepath"
	"strings"

	"connectrpc.com/connect"

	"coppice.dev/coppice/internal/agentapi"
)

// A caller is the user on whose behalf one request runs.
type caller struct {
	account
	accounts    *accounts
	config      agentapi.Config
	credentials *credentials
}

// callerNamed finds a user. An empty name means the sandbox's default one.
func (s *settings) callerNamed(name string) (*caller, error) {
	c := &caller{accounts: &accounts{}, config: s.get(), credentials: &s.credentials}
	var err error
	if name == "" {
		c.account, err = c.accounts.findDefault(c.config.User)
	} else {
		c.account, err = c.accounts.find(name)
	}
	return c, err
}

// callerOf finds the user that an RPC names as its Basic credential.
func (s *settings) callerOf(header http.Header) (*caller, error) {
	name, _, ok := (&http.Request{Header: header}).BasicAuth()
	if !ok && strings.HasPrefix(header.Get("Authorization"), "Basic ") {
		return nil, failure(connect.CodeUnauthenticated, `the Authorization header must hold "<user>:" in base64`)
	}
	return s.callerNamed(name)
}

// callerOfTransfer finds the user that a request to /files names.
func (s *settings) callerOfTransfer(r *http.Request) (*caller, error) {
	defer diskGate.enter().leave()
	if name := r.URL.Query().Get("username"); name != "" {
		return s.callerNamed(name)
	}
	return s.callerOf(r.Header)
}

// resolve makes a path absolute. Only the empty one means the working directory.
func (c *caller) resolve(path string) (string, error) {
	path = cmp.Or(path, c.config.Workdir)
	switch {
	case len(path) > maxPathBytes:
		return "", invalid("the path %.100q... is longer than %d bytes", path, maxPathBytes)
	case strings.Contains(path, "\x00"):
		return "", invalid("the path %q holds a NUL byte", path)
	case filepath.IsAbs(path):
		return filepath.Clean(path), nil
	case path == "~" || strings.HasPrefix(path, "~/"):
		return filepath.Join(c.home, path[1:]), nil
	case strings.HasPrefix(path, "~"):
		return "", invalid("cannot expand %q: only ~ and ~/ are understood; write ./ before a name that starts with ~", path)
	}
	return filepath.Join(c.home, path), nil
}
