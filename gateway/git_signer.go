package gateway

import (
	"bufio"
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"

	"golang.org/x/crypto/ssh"

	"coppice.dev/coppice/internal/agentapi"
	"coppice.dev/coppice/internal/hostapi"
	"coppice.dev/coppice/internal/secretref"
)

// maxSignerBytes bounds all that a sandbox may ask in one clone. A login takes about 1 KiB.
const maxSignerBytes = 1 << 20

// maxSignatures leaves room for many submodules.
const maxSignatures = 256

// The numbers of ssh-agent's protocol.
const (
	agentFailure      = 5
	agentListRequest  = 11
	agentWantsSHA256  = 2
	agentWantsSHA512  = 4
	sshUserAuthNumber = 50
)

// A deployKey stays in the daemon, which plays ssh-agent for the sandbox. The library's
// server would take 16 MiB in a message, log each failure and sign anything.
type deployKey struct {
	signer     ssh.AlgorithmSigner
	signatures int
}

func (g *Gateway) deployKeyNamed(ctx context.Context, who caller, name string) (*deployKey, *apiError) {
	object, refusal := g.findSecret(ctx, who, name)
	if refusal == errSecretNotFound {
		return nil, badRequest("deployKey: the secret %q does not exist: create it with POST /secrets", name)
	} else if refusal != nil {
		return nil, refusal
	}
	// Keys are often pasted with their line breaks spelt out.
	signer, err := ssh.ParsePrivateKey([]byte(strings.TrimSpace(strings.ReplaceAll(string(object.Data[secretref.Key]), `\n`, "\n"))))
	if _, locked := errors.AsType[*ssh.PassphraseMissingError](err); locked {
		return nil, badRequest("deployKey: the key in the secret %q has a passphrase: store it without one", name)
	}
	choosing, usable := signer.(ssh.AlgorithmSigner)
	if err != nil || !usable {
		return nil, badRequest("deployKey: the secret %q is not an Ed25519, ECDSA or RSA private key, such as ssh-keygen writes", name)
	}
	return &deployKey{signer: choosing}, nil
}

// lendKey lets the sandbox's user log in with the key, through a socket, until withdraw is called.
func (g *Gateway) lendKey(ctx context.Context, s *sandbox, key *deployKey) (socket string, withdraw func(), refusal *apiError) {
	ctx, cancel := context.WithTimeout(ctx, hostWait)
	defer cancel()
	unreachable := refuse(http.StatusInternalServerError, "the agent of sandbox %s made no socket for the deploy key: make room in its /run", s.id)
	conn, err := g.host.DialAgent(ctx, string(s.UID))
	if err != nil {
		return "", nil, refuse(http.StatusServiceUnavailable, "the agent of sandbox %s cannot be reached: %v", s.id, err)
	}
	withdraw = func() { _ = conn.Close() }
	defer context.AfterFunc(ctx, withdraw)()

	name, requests := rand.Text(), bufio.NewReader(io.LimitReader(conn, maxSignerBytes))
	// A write that fails shows in the read.
	_, _ = fmt.Fprintf(conn, "GET %s?name=%s HTTP/1.1\r\nHost: sandbox\r\nConnection: Upgrade\r\nUpgrade: tcp\r\n\r\n", agentapi.SignerPath, name)
	switch answer, err := http.ReadResponse(requests, nil); {
	case err == nil && answer.StatusCode == http.StatusNotFound:
		withdraw()
		return "", nil, badRequest("deployKey: %s", hostapi.OlderAgent("use a deploy key"))
	case err != nil || answer.StatusCode != http.StatusSwitchingProtocols:
		withdraw()
		return "", nil, unreachable
	}
	go func() {
		defer func() { _ = conn.Close() }()
		for {
			request, err := agentapi.ReadSignerMessage(requests)
			if err != nil || agentapi.WriteSignerMessage(conn, key.answer(request)) != nil {
				return
			}
		}
	}()
	return agentapi.SignerSocket(name), withdraw, nil
}

// answer lists the key, and signs logins with it. It refuses all else, such as the signature of a commit.
func (k *deployKey) answer(request []byte) []byte {
	public := k.signer.PublicKey().Marshal()
	if request[0] == agentListRequest {
		return ssh.Marshal(struct {
			Count   uint32 `sshtype:"12"`
			Key     []byte
			Comment string
		}{1, public, "deploy key"})
	}
	var asked struct {
		Key   []byte `sshtype:"13"`
		Data  []byte
		Flags uint32
	}
	var login struct {
		Session       []byte
		Number        uint8
		User, Service string
		Rest          []byte `ssh:"rest"`
	}
	if ssh.Unmarshal(request, &asked) != nil || !bytes.Equal(asked.Key, public) || k.signatures >= maxSignatures ||
		ssh.Unmarshal(asked.Data, &login) != nil || login.Number != sshUserAuthNumber || login.Service != "ssh-connection" {
		return []byte{agentFailure}
	}
	k.signatures++
	algorithm := map[uint32]string{agentWantsSHA256: ssh.KeyAlgoRSASHA256, agentWantsSHA512: ssh.KeyAlgoRSASHA512}[asked.Flags]
	signature, err := k.signer.SignWithAlgorithm(rand.Reader, asked.Data, algorithm)
	if err != nil {
		return []byte{agentFailure}
	}
	return ssh.Marshal(struct {
		Signature []byte `sshtype:"14"`
	}{ssh.Marshal(signature)})
}
