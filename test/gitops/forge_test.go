package gitops

import (
	"bytes"
	"crypto/ed25519"
	"encoding/pem"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/cgi"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/knownhosts"

	"coppice.dev/coppice/test/harness"
)

// files are by path. One with no text is removed.
type files map[string]string

// repository is served as /fleet.git.
type repository struct {
	t   *testing.T
	dir string
}

func newRepository(t *testing.T) repository {
	r := repository{t, filepath.Join(t.TempDir(), "fleet.git")}
	harness.Must(t, os.Mkdir(r.dir, 0o700))
	r.git("init", "-q", "-b", "main")
	return r
}

func (r repository) git(args ...string) string {
	r.t.Helper()
	cmd := harness.Command(r.t.Context(), "git", append([]string{"-c", "user.name=t", "-c", "user.email=t@forge.test"}, args...)...)
	cmd.Dir, cmd.Env = r.dir, append(cmd.Env, "GIT_CONFIG_GLOBAL="+os.DevNull)
	return strings.TrimSpace(cmd.Must(r.t))
}

func (r repository) commit(changes files) (hash string) {
	r.t.Helper()
	for name, text := range changes {
		if name = filepath.Join(r.dir, name); text == "" {
			harness.Must(r.t, os.Remove(name))
		} else {
			harness.Must(r.t, errors.Join(os.MkdirAll(filepath.Dir(name), 0o700), os.WriteFile(name, []byte(text), 0o600)))
		}
	}
	r.git("add", "-A")
	r.git("commit", "-q", "--allow-empty", "-m", "change")
	return r.git("rev-parse", "HEAD")
}

// overHTTP is git's own server. It asks for the token, unless that is empty.
func (r repository) overHTTP(token string) http.Handler {
	git, err := exec.LookPath("git")
	harness.Must(r.t, err)
	backend := &cgi.Handler{Path: git, Args: []string{"http-backend"}, Env: []string{"GIT_PROJECT_ROOT=" + filepath.Dir(r.dir), "GIT_HTTP_EXPORT_ALL=1"}, Stderr: io.Discard}
	return http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		if _, given, _ := request.BasicAuth(); given != token {
			http.Error(w, "refused: "+given, http.StatusUnauthorized)
			return
		}
		backend.ServeHTTP(w, request)
	})
}

func newKey(t *testing.T) (_ ssh.Signer, private string) {
	_, key, err := ed25519.GenerateKey(nil)
	harness.Must(t, err)
	signer, err := ssh.NewSignerFromKey(key)
	harness.Must(t, err)
	block, err := ssh.MarshalPrivateKey(key, "")
	harness.Must(t, err)
	return signer, string(pem.EncodeToMemory(block))
}

// overSSH puts git-shell behind an SSH server, and returns its address and its line of known_hosts.
func (r repository) overSSH(deployKey ssh.PublicKey) (address, knownHost string) {
	hostKey, _ := newKey(r.t)
	config := &ssh.ServerConfig{PublicKeyCallback: func(_ ssh.ConnMetadata, offered ssh.PublicKey) (*ssh.Permissions, error) {
		if !bytes.Equal(offered.Marshal(), deployKey.Marshal()) {
			return nil, errors.New("unknown key")
		}
		return nil, nil
	}}
	config.AddHostKey(hostKey)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	harness.Must(r.t, err)
	r.t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go serveSSH(conn, config)
		}
	}()
	address = listener.Addr().String()
	return address, knownhosts.Line([]string{knownhosts.HashHostname(knownhosts.Normalize(address))}, hostKey.PublicKey())
}

func serveSSH(conn net.Conn, config *ssh.ServerConfig) {
	defer func() { _ = conn.Close() }()
	_, sessions, others, err := ssh.NewServerConn(conn, config)
	if err != nil {
		return
	}
	go ssh.DiscardRequests(others)
	for offered := range sessions {
		session, requests, err := offered.Accept()
		if err != nil {
			return
		}
		for request := range requests {
			var asked struct{ Command string }
			isCommand := request.Type == "exec" && ssh.Unmarshal(request.Payload, &asked) == nil
			if _ = request.Reply(isCommand, nil); !isCommand {
				continue
			}
			cmd := exec.Command("git", "shell", "-c", asked.Command)
			cmd.Stdout, cmd.Stderr = session, session.Stderr()
			input, _ := cmd.StdinPipe()
			go func() { _, _ = io.Copy(input, session); _ = input.Close() }()
			_ = cmd.Run()
			_ = session.Close()
		}
	}
}
