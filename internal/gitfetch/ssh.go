package gitfetch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strings"

	"github.com/go-git/go-git/v5/plumbing/format/pktline"
	"github.com/go-git/go-git/v5/plumbing/protocol/packp"
	"github.com/go-git/go-git/v5/plumbing/transport"
	"github.com/skeema/knownhosts"
	"golang.org/x/crypto/ssh"
)

const maxComplaintBytes = 1024

// sshSession stands in for go-git's, which dials by itself and reads the host's SSH settings and proxy variables.
type sshSession struct {
	in         io.WriteCloser
	out        io.Reader
	complaints io.Reader
}

func (r Remote) openSSH(over *line, credentials Credentials) (session, error) {
	if credentials.text(privateKey) == "" || credentials.text(knownHostsKey) == "" {
		return nil, fmt.Errorf("SSH needs a Secret with %s and %s: make one, and name it in spec.secret", privateKey, knownHostsKey)
	}
	key, err := ssh.ParsePrivateKey([]byte(credentials.text(privateKey)))
	if err != nil {
		return nil, fmt.Errorf("the Secret's %s cannot be used (%v): give a private key with no passphrase", privateKey, err)
	}
	known, err := readKnownHosts(credentials.text(knownHostsKey))
	if err != nil {
		return nil, err
	}
	address := net.JoinHostPort(r.url.Hostname(), cmp.Or(r.url.Port(), "22"))
	conn, err := over.dial(over.ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	secured, channels, requests, err := ssh.NewClientConn(conn, address, &ssh.ClientConfig{
		User: cmp.Or(r.url.User.Username(), "git"), Auth: []ssh.AuthMethod{ssh.PublicKeys(key)},
		HostKeyCallback: known.HostKeyCallback(), HostKeyAlgorithms: known.HostKeyAlgorithms(address),
	})
	switch {
	case knownhosts.IsHostUnknown(err):
		return nil, fmt.Errorf("the Secret's %s has no line for %s: add what ssh-keyscan prints for it", knownHostsKey, knownhosts.Normalize(address))
	case knownhosts.IsHostKeyChanged(err):
		return nil, fmt.Errorf("the key of %s is not the one in the Secret's %s: find out why before you replace that", address, knownHostsKey)
	case err != nil:
		return nil, fmt.Errorf("%w: check that the repository has the Secret's key as a deploy key", err)
	}
	return r.startUploadPack(ssh.NewClient(secured, channels, requests))
}

// readKnownHosts goes through a file, since the library reads nothing else.
func readKnownHosts(text string) (*knownhosts.HostKeyDB, error) {
	file, err := os.CreateTemp("", "coppice-known-hosts")
	if err != nil {
		return nil, err
	}
	defer func() { _ = os.Remove(file.Name()) }()
	_, err = file.WriteString(text)
	if err := errors.Join(err, file.Close()); err != nil {
		return nil, err
	}
	known, err := knownhosts.NewDB(file.Name())
	if err != nil {
		return nil, fmt.Errorf("the Secret's %s cannot be read (%s): give what ssh-keyscan prints", knownHostsKey, strings.ReplaceAll(err.Error(), file.Name()+":", "line "))
	}
	return known, nil
}

func (r Remote) startUploadPack(client *ssh.Client) (session, error) {
	command, err := client.NewSession()
	if err != nil {
		return nil, err
	}
	// These fail only on a command that has started.
	var s sshSession
	s.in, _ = command.StdinPipe()
	s.out, _ = command.StdoutPipe()
	s.complaints, _ = command.StderrPipe()
	repository := r.url.Path
	if strings.HasPrefix(repository, "/~") {
		repository = repository[1:]
	}
	return s, command.Start("git-upload-pack '" + repository + "'")
}

func (s sshSession) AdvertisedReferencesContext(context.Context) (*packp.AdvRefs, error) {
	refs := packp.NewAdvRefs()
	if err := refs.Decode(s.out); errors.Is(err, packp.ErrEmptyAdvRefs) || err == nil && refs.IsEmpty() {
		return nil, transport.ErrEmptyRemoteRepository
	} else if err != nil {
		return nil, s.explain(err)
	}
	transport.FilterUnsupportedCapabilities(refs.Capabilities)
	return refs, nil
}

func (s sshSession) UploadPack(_ context.Context, request *packp.UploadPackRequest) (*packp.UploadPackResponse, error) {
	response := packp.NewUploadPackResponse(request)
	err := errors.Join(request.UploadRequest.Encode(s.in), pktline.NewEncoder(s.in).EncodeString("done\n"))
	if err == nil {
		err = response.Decode(io.NopCloser(s.out))
	}
	if err != nil {
		return nil, s.explain(err)
	}
	return response, nil
}

// explain prefers the server's words to those of the protocol.
func (s sshSession) explain(err error) error {
	_ = s.in.Close()
	if said, _ := io.ReadAll(io.LimitReader(s.complaints, maxComplaintBytes)); len(said) > 0 {
		return fmt.Errorf("the server said %q", strings.TrimSpace(string(said)))
	}
	return err
}

// Close tells the server that nothing more is wanted, so that it logs no fault. The line ends the connection.
func (s sshSession) Close() error {
	return errors.Join(pktline.NewEncoder(s.in).Flush(), s.in.Close())
}
