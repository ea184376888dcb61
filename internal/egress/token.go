package egress

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"net/url"
	"strconv"
	"strings"
	"time"

	"coppice.dev/coppice/internal/netpolicy"
)

const (
	httpPort  = 80
	httpsPort = 443
	// A token is a signature, the expiry in seconds, the port and the name.
	signatureSize = 20
	fixedSize     = 8 + 2
)

var tokenEncoding = base64.RawURLEncoding.Strict()

// grant is what a token says.
type grant struct {
	name    string
	port    uint16
	expires time.Time
}

// CredentialURL returns the URL at which one sandbox reaches one HTTPS upstream through the credential proxy.
// The upstream is HOST, HOST:PORT or an https URL, whose path is put after the token. An error is the user's.
func (e *Edge) CredentialURL(uid, upstream string, expires time.Time) (string, error) {
	g, path, err := parseUpstream(upstream)
	if err != nil {
		return "", err
	}
	g.expires = expires
	host := strings.TrimSuffix(net.JoinHostPort(e.options.Nameserver.String(), "80"), ":80")
	return "http://" + host + "/" + e.token(uid, g) + path, nil
}

// CheckUpstream refuses an upstream whose requests would get no header. An error is the user's.
func CheckUpstream(policy *netpolicy.Policy, upstream string) error {
	g, _, err := parseUpstream(upstream)
	if err == nil && len(injectionFor(policy, g.name)) == 0 {
		err = fmt.Errorf("upstream: no rule injects headers for %s: add one to the sandbox's network.rules", g.name)
	}
	return err
}

func parseUpstream(upstream string) (g grant, path string, err error) {
	text := strings.TrimSpace(upstream)
	if !strings.Contains(text, "://") {
		text = "https://" + text
	}
	parsed, err := url.Parse(text)
	if err != nil || parsed.Scheme != "https" || parsed.User != nil || parsed.RawQuery != "" || parsed.Fragment != "" {
		return g, "", errors.New("upstream must be a domain or an https URL with no user or query, such as https://api.example.org")
	}
	g.port = httpsPort
	if g.name, err = netpolicy.ParseName(parsed.Hostname()); err != nil {
		return g, "", fmt.Errorf("upstream's host %.260q must be one domain, such as api.example.org", parsed.Hostname())
	}
	if parsed.Port() != "" {
		port, err := strconv.ParseUint(parsed.Port(), 10, 16)
		if err != nil || port == 0 {
			return g, "", errors.New("upstream's port must be from 1 to 65535")
		}
		g.port = uint16(port)
	}
	return g, strings.TrimSuffix(parsed.EscapedPath(), "/"), nil
}

func (e *Edge) token(uid string, g grant) string {
	claims := binary.BigEndian.AppendUint64(nil, uint64(g.expires.Unix()))
	claims = append(binary.BigEndian.AppendUint16(claims, g.port), g.name...)
	return tokenEncoding.EncodeToString(append(e.sign(uid, claims), claims...))
}

func (e *Edge) sign(uid string, claims []byte) []byte {
	mac := hmac.New(sha256.New, e.options.TokenKey)
	mac.Write([]byte("credential proxy\x00" + uid + "\x00"))
	mac.Write(claims)
	return mac.Sum(nil)[:signatureSize]
}

// readToken returns the rule against a token, if there is one.
func (e *Edge) readToken(uid, token string) (g grant, rule string) {
	raw, err := tokenEncoding.DecodeString(token)
	if err != nil || len(raw) <= signatureSize+fixedSize || !hmac.Equal(raw[:signatureSize], e.sign(uid, raw[signatureSize:])) {
		return g, "the credential proxy's URL must start with a token that was made for this sandbox"
	}
	claims := raw[signatureSize:]
	g = grant{expires: time.Unix(int64(binary.BigEndian.Uint64(claims)), 0), port: binary.BigEndian.Uint16(claims[8:]), name: string(claims[fixedSize:])}
	if time.Now().After(g.expires) {
		return g, "the credential proxy's token has expired: ask for a new URL"
	}
	return g, ""
}

// authority is the upstream as a Host header has it.
func (g grant) authority() string {
	if g.port == httpsPort {
		return g.name
	}
	return net.JoinHostPort(g.name, strconv.Itoa(int(g.port)))
}
