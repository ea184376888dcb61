package guest

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"coppice.dev/coppice/internal/agentapi"
)

// Trust is given by variables that name files in memory. So it needs no room on the disk,
// and a copy of the disk takes no host's authority along to another host.
const (
	authorityFile = "ca.pem"
	bundleFile    = "ca-bundle.pem"
	aptFile       = "ca-apt.conf"
	wgetFile      = "ca-wgetrc"
	sudoFile      = "ca.env"

	bundlePath = agentapi.MemoryDir + "/" + bundleFile
)

// trustVariables leaves out CURL_CA_BUNDLE, which would hide a user's own SSL_CERT_FILE from curl.
func trustVariables() map[string]string {
	return map[string]string{
		"SSL_CERT_FILE":                    bundlePath,
		"REQUESTS_CA_BUNDLE":               bundlePath,
		"GIT_SSL_CAINFO":                   bundlePath,
		"GRPC_DEFAULT_SSL_ROOTS_FILE_PATH": bundlePath,
		"NODE_EXTRA_CA_CERTS":              agentapi.MemoryDir + "/" + authorityFile,
		"APT_CONFIG":                       agentapi.MemoryDir + "/" + aptFile,
		"SYSTEM_WGETRC":                    agentapi.MemoryDir + "/" + wgetFile,
	}
}

// systemBundles are where Debian, Fedora and FreeBSD keep the public roots. The first that exists is taken.
var systemBundles = []string{
	"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt",
	"/etc/ssl/cert.pem", "/usr/local/etc/ssl/cert.pem", "/usr/local/share/certs/ca-root-nss.crt",
}

// trust makes commands accept the host's authority.
type trust struct {
	authority string
	// env is nil unless the files that it names have been written.
	env map[string]string
	// roots is the system's bundle as it was when it was copied, or nil.
	roots fs.FileInfo
}

func (t *trust) replace(authority string) error {
	if authority == t.authority && (authority == "" || t.env != nil) {
		return nil
	}
	t.authority, t.env = authority, nil
	if authority == "" {
		// The other files stay, since running processes have their names.
		return removeFromMemory(sudoFile)
	}
	env := trustVariables()
	var forSudo []byte
	for _, name := range slices.Sorted(maps.Keys(env)) {
		forSudo = fmt.Appendf(forSudo, "%s=%s\n", name, env[name])
	}
	wgetrc, _ := readSmall("/etc/wgetrc", maxAccountFileBytes)
	write := func(name string, content []byte) error { return writeToMemory(name, content, 0o644, account{}) }
	if err := errors.Join(
		t.writeBundle(),
		write(authorityFile, []byte(authority)),
		write(aptFile, fmt.Appendf(nil, "Acquire::https::CaInfo %q;\n", bundlePath)),
		write(wgetFile, append([]byte("ca_certificate = "+bundlePath+"\n"), wgetrc...)),
		write(sudoFile, forSudo),
	); err != nil {
		return err
	}
	t.env = env
	teachSudo()
	return nil
}

// variables also takes up the roots that have been installed since the last command.
func (t *trust) variables() map[string]string {
	if t.env == nil {
		return nil
	}
	if _, now := systemBundle(); now != nil && (t.roots == nil || now.Size() != t.roots.Size() || !now.ModTime().Equal(t.roots.ModTime())) {
		// The last bundle serves if this fails.
		_ = t.writeBundle()
	}
	return t.env
}

func systemBundle() (string, fs.FileInfo) {
	for _, path := range systemBundles {
		if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() {
			return path, info
		}
	}
	return "", nil
}

func (t *trust) writeBundle() (err error) {
	var path string
	var roots []byte
	if path, t.roots = systemBundle(); path != "" {
		if roots, err = readSmall(path, maxBundleBytes); err != nil {
			return err
		}
	}
	return writeToMemory(bundleFile, append([]byte(t.authority), roots...), 0o644, account{})
}

// teachSudo has sudo, which clears the environment, read the variables from memory. The line holds nothing
// of this host, and does nothing while that file is missing. It is done without if the disk is full.
func teachSudo() {
	line := []byte("Defaults env_file=" + agentapi.MemoryDir + "/" + sudoFile + "\n")
	for _, dir := range []string{"/etc/sudoers.d", "/usr/local/etc/sudoers.d"} {
		// It sorts first, so that the tenant's own env_file wins. sudo passes over a name with a dot.
		path := filepath.Join(dir, "00-coppice-ca")
		if present, _ := readSmall(path, int64(len(line))); bytes.Equal(present, line) {
			continue
		}
		draft := path + ".new"
		_ = os.Remove(draft)
		file, err := os.OpenFile(draft, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o440)
		if err != nil {
			continue
		}
		_, err = file.Write(line)
		if errors.Join(err, file.Close()) != nil || os.Rename(draft, path) != nil {
			_ = os.Remove(draft)
		}
	}
}
