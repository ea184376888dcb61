package signing

import (
	"crypto/ed25519"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"golang.org/x/crypto/ssh"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const maxFile = 1 << 20

var errAlgorithm = errors.New("it is not a plain ed25519 key: make one with `coppice keygen FILE`")

// PublicKey is an ed25519 key that can be compared with ==.
type PublicKey [ed25519.PublicKeySize]byte

// PublicOf returns a private key's other half.
func PublicOf(key ed25519.PrivateKey) PublicKey { return PublicKey(key.Public().(ed25519.PublicKey)) }

// String is the fingerprint, as `ssh-keygen -l` prints it.
func (k PublicKey) String() string {
	// Only a key of another length fails.
	key, _ := ssh.NewPublicKey(ed25519.PublicKey(k[:]))
	return ssh.FingerprintSHA256(key)
}

// ReadText reads a file of keys or signatures, without the blanks that pasting leaves around lines.
func ReadText(path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer func() { _ = file.Close() }()
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(file, unicode.BOMOverride(unicode.UTF8.NewDecoder())), maxFile+1))
	if err != nil {
		return "", err
	}
	if len(text) > maxFile {
		return "", fmt.Errorf("%s is over %d MiB, so it holds no key or signature: name the right file", path, maxFile>>20)
	}
	var trimmed strings.Builder
	for line := range strings.Lines(string(text)) {
		trimmed.WriteString(strings.TrimSpace(line) + "\n")
	}
	return trimmed.String(), nil
}

// ReadPublicKeys reads files that each hold any mix of PEM blocks and OpenSSH's lines.
func ReadPublicKeys(paths []string) ([]PublicKey, error) {
	var keys []PublicKey
	for _, path := range paths {
		text, err := ReadText(strings.TrimSpace(path))
		if err != nil {
			return nil, err
		}
		found, err := parsePublicKeys(text)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
		keys = append(keys, found...)
	}
	return keys, nil
}

// parsePublicKeys passes over other text, such as `openssl pkey -text` writes, but not over a damaged key. It quotes no line.
func parsePublicKeys(text string) (keys []PublicKey, err error) {
	lines := strings.Split(text, "\n")
	for i := 0; i < len(lines); i++ {
		var key any
		first := i
		switch line := lines[i]; {
		case strings.HasPrefix(line, "#"):
			continue
		case strings.Contains(line, "PRIVATE KEY-----"), strings.HasPrefix(line, "PuTTY-User-Key-File"):
			err = errors.New("it is a private key, which must stay with whoever signs: give its public key, usually FILE.pub, or what `openssl pkey -pubout` writes")
		case strings.HasPrefix(line, "---- BEGIN SSH2"):
			err = errors.New("it is in the format of RFC 4716: convert it with `ssh-keygen -i -f FILE`")
		case strings.Contains(line, "-----"):
			for i < len(lines)-1 && !strings.HasPrefix(lines[i], "-----END") {
				i++
			}
			key, err = parsePEMPublicKey(strings.Join(lines[first:i+1], "\n"))
		// Each of OpenSSH's keys begins with a length, which gives these letters.
		case strings.Contains(line, "AAAA"):
			key, err = parseSSHPublicKey(line)
		default:
			continue
		}
		plain, isPlain := key.(ed25519.PublicKey)
		if err == nil && !isPlain {
			err = errAlgorithm
		}
		if err != nil {
			return nil, fmt.Errorf("line %d: %w", first+1, err)
		}
		keys = append(keys, PublicKey(plain))
	}
	if len(keys) == 0 {
		return nil, errors.New("it holds no public key: give PEM's `-----BEGIN PUBLIC KEY-----`, or OpenSSH's `ssh-ed25519 AAAA...`")
	}
	return keys, nil
}

var errDamagedKey = errors.New("the key is cut short or damaged: copy it again, with its line ends")

func parsePEMPublicKey(text string) (any, error) {
	block, _ := pem.Decode([]byte(text))
	if block == nil || strings.Count(text, "-----BEGIN") != 1 {
		return nil, errDamagedKey
	}
	if block.Type != "PUBLIC KEY" {
		return nil, errAlgorithm
	}
	key, err := x509.ParsePKIXPublicKey(block.Bytes)
	if err != nil {
		return nil, fmt.Errorf("%w (%v)", errAlgorithm, err)
	}
	return key, nil
}

func parseSSHPublicKey(line string) (any, error) {
	key, comment, options, _, err := ssh.ParseAuthorizedKey([]byte(line))
	switch {
	case err != nil:
		return nil, errDamagedKey
	case len(options) > 0:
		return nil, errors.New("options or names before a key cannot be honoured: begin the line with ssh-ed25519")
	case strings.Contains(comment, "AAAAC3"), strings.Contains(comment, "-----"):
		return nil, errors.New("it holds two keys: begin each on a line of its own")
	case key.Type() != ssh.KeyAlgoED25519:
		return nil, errAlgorithm
	}
	return key.(ssh.CryptoPublicKey).CryptoPublicKey(), nil
}
