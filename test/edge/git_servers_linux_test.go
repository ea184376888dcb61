package edge

import (
	"bytes"
	"crypto/ed25519"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/cgi"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/knownhosts"

	"coppice.dev/coppice/test/harness"
)

// gitForge holds project.git, which has two commits on main, a branch, a tag and a submodule, and empty.git.
type gitForge struct {
	dir        string
	main, side string
}

func newGitForge(t *testing.T) gitForge {
	t.Helper()
	dir := t.TempDir()
	cmd := harness.Command(t.Context(), "sh", "-ec", `
		git() { command git -c user.name=t -c user.email=t@forge.test -c init.defaultBranch=main -c protocol.file.allow=always "$@"; }
		git init -q --bare empty.git
		git init -q part.git && cd part.git && echo part >part.txt && git add . && git commit -qm part && cd ..
		git init -q project.git && cd project.git
		echo one >README && git add . && git commit -qm one && git branch side && git tag v1
		git submodule -q add ../part.git part && git commit -qm two
		git rev-parse main side`)
	cmd.Dir, cmd.Env = dir, append(cmd.Env, "GIT_CONFIG_GLOBAL="+os.DevNull)
	commits := strings.Fields(cmd.Must(t))
	return gitForge{dir: dir, main: commits[0], side: commits[1]}
}

// overHTTP is git's own server. Unless authorization is empty, a request needs it as that header.
func (f gitForge) overHTTP(t *testing.T, authorization string) http.Handler {
	t.Helper()
	git, err := exec.LookPath("git")
	harness.Must(t, err)
	backend := &cgi.Handler{Path: git, Args: []string{"http-backend"}, Env: []string{"GIT_PROJECT_ROOT=" + f.dir, "GIT_HTTP_EXPORT_ALL=1"}, Stderr: io.Discard}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if authorization != "" && r.Header.Get("Authorization") != authorization {
			w.Header().Set("WWW-Authenticate", `Basic realm="forge"`)
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		backend.ServeHTTP(w, r)
	})
}

// overSSH puts git-upload-pack behind port 22 of a site, and returns the host's line of known_hosts. It calls admitted at each login.
func (f gitForge) overSSH(t *testing.T, site harness.Site, admitted func(), keys ...ssh.PublicKey) string {
	t.Helper()
	_, private, err := ed25519.GenerateKey(nil)
	harness.Must(t, err)
	hostKey, err := ssh.NewSignerFromKey(private)
	harness.Must(t, err)
	config := &ssh.ServerConfig{PublicKeyCallback: func(_ ssh.ConnMetadata, offered ssh.PublicKey) (*ssh.Permissions, error) {
		for _, key := range keys {
			if bytes.Equal(key.Marshal(), offered.Marshal()) {
				return &ssh.Permissions{}, nil
			}
		}
		return nil, errors.New("unknown key")
	}}
	config.AddHostKey(hostKey)
	for _, address := range []netip.Addr{site.IPv4, site.IPv6} {
		listener, err := internet.Listen("tcp", netip.AddrPortFrom(address, 22).String())
		harness.Must(t, err)
		t.Cleanup(func() { _ = listener.Close() })
		go func() {
			for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
				go f.serveSSH(conn, config, admitted)
			}
		}()
	}
	return knownhosts.Line([]string{site.Name}, hostKey.PublicKey())
}

func (f gitForge) serveSSH(conn net.Conn, config *ssh.ServerConfig, admitted func()) {
	defer func() { _ = conn.Close() }()
	_, sessions, others, err := ssh.NewServerConn(conn, config)
	if err != nil {
		return
	}
	go ssh.DiscardRequests(others)
	admitted()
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
			cmd := exec.Command("git", "upload-pack", filepath.Join(f.dir, filepath.Base(strings.Trim(strings.TrimPrefix(asked.Command, "git-upload-pack "), "'"))))
			cmd.Stdout, cmd.Stderr = session, session.Stderr()
			input, _ := cmd.StdinPipe()
			go func() { _, _ = io.Copy(input, session); _ = input.Close() }()
			_ = cmd.Run()
			_, _ = session.SendRequest("exit-status", false, ssh.Marshal(struct{ Code uint32 }{uint32(cmd.ProcessState.ExitCode())}))
			_ = session.Close()
		}
	}
}
