package gateway

import (
	"crypto/hmac"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/base32"
	"encoding/hex"
	"fmt"
	"net/http"
	"net/netip"
	"strings"

	"k8s.io/apimachinery/pkg/types"
)

const (
	headerAPIKey      = "X-Api-Key"
	headerAccessToken = "X-Access-Token"

	operatorNamespace = "default"
)

// caller is who holds an API key.
type caller struct {
	// namespace holds the sandboxes that the caller makes and sees.
	namespace string
}

// keyring checks API keys and derives access tokens.
type keyring struct {
	// Comparing digests hides the key's length too.
	apiKeyDigest [sha256.Size]byte
	tokenKey     []byte
}

func newKeyring(apiKey string, tokenKey []byte) keyring {
	return keyring{apiKeyDigest: sha256.Sum256([]byte(apiKey)), tokenKey: tokenKey}
}

func (k keyring) holderOf(key string) (caller, bool) {
	digest := sha256.Sum256([]byte(key))
	if subtle.ConstantTimeCompare(digest[:], k.apiKeyDigest[:]) != 1 {
		return caller{}, false
	}
	return caller{namespace: operatorNamespace}, true
}

func (k keyring) isKey(text string) bool {
	_, known := k.holderOf(text)
	return known
}

func (k keyring) authenticate(r *http.Request) (caller, *apiError) {
	key := r.Header.Get(headerAPIKey)
	if key == "" {
		return caller{}, refuse(http.StatusUnauthorized, "an API key is required in the X-API-Key header: `coppice env` prints it")
	}
	who, known := k.holderOf(key)
	if !known {
		return caller{}, refuse(http.StatusUnauthorized, "the API key is wrong: `coppice env` prints the right one")
	}
	return who, nil
}

// accessToken follows from the UID, so it outlives restarts without being stored and dies with its object.
func (k keyring) accessToken(uid types.UID) string {
	return hex.EncodeToString(k.sign(string(uid)))
}

func (k keyring) trafficToken(uid types.UID) string {
	return hex.EncodeToString(k.sign("traffic " + string(uid)))
}

// previewSignature has 120 bits in 24 characters of one case, with which the longest label has 62 of DNS's 63.
func (k keyring) previewSignature(uid types.UID, port int, expires int64) string {
	return strings.ToLower(base32.StdEncoding.EncodeToString(k.sign(fmt.Sprintf("preview %s %d %d", uid, port, expires))[:15]))
}

func (k keyring) sign(text string) []byte {
	mac := hmac.New(sha256.New, k.tokenKey)
	mac.Write([]byte(text))
	return mac.Sum(nil)
}

func (k keyring) mayReadMetrics(r *http.Request) bool {
	return isDirectLoopback(r) || k.isKey(r.Header.Get(headerAPIKey)) || k.isKey(bearerToken(r.Header.Get("Authorization")))
}

// isDirectLoopback is false for a proxy on this machine, whose clients may be anywhere.
func isDirectLoopback(r *http.Request) bool {
	for name := range r.Header {
		if name == "Forwarded" || name == "Via" || name == "X-Real-Ip" || strings.HasPrefix(name, "X-Forwarded-") {
			return false
		}
	}
	peer, err := netip.ParseAddrPort(r.RemoteAddr)
	return err == nil && peer.Addr().IsLoopback()
}

func bearerToken(authorization string) string {
	scheme, token, _ := strings.Cut(authorization, " ")
	if !strings.EqualFold(scheme, "Bearer") {
		return ""
	}
	return strings.TrimSpace(token)
}

func equalSecrets(a, b string) bool {
	return subtle.ConstantTimeCompare([]byte(a), []byte(b)) == 1
}
