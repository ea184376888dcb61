// Package signing makes and checks ed25519 signatures of images and archives.
// It is not offered to other programs. docs/signing.md describes the bytes.
package signing

import (
	"crypto/ed25519"
	"encoding/base64"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"
)

const (
	algorithm = "ed25519"
	// MaxSignatures is how many one thing may carry.
	MaxSignatures = 16
)

// Kind is signed too, so that a signature of one kind of thing never holds for another.
type Kind string

// The things that can be signed.
const (
	Image           Kind = "image"
	SnapshotArchive Kind = "snapshot archive"
	RootArchive     Kind = "root archive"
)

// Subject is a thing with the signatures that it claims to have.
type Subject struct {
	Kind Kind
	// Checksums are the SHA-256s, in lower-case hex, that fix all of its bytes.
	Checksums []string
	// Signatures has commas or blanks between them.
	Signatures string
}

func (s Subject) message() []byte {
	return fmt.Appendf(nil, "coppice signature 1\n%s\n%s\n", s.Kind, strings.Join(s.Checksums, "\n"))
}

type signature struct {
	key   PublicKey
	value []byte
}

func (s signature) String() string {
	return algorithm + ":" + base64.RawStdEncoding.EncodeToString(slices.Concat(s.key[:], s.value))
}

func (s signature) holdsFor(subject Subject) bool {
	return ed25519.Verify(s.key[:], subject.message(), s.value)
}

func parseSignatures(text string) ([]signature, error) {
	var signatures []signature
	for word := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == ',' || unicode.IsSpace(r) }) {
		encoded, known := strings.CutPrefix(word, algorithm+":")
		raw, err := base64.RawStdEncoding.DecodeString(encoded)
		if !known || err != nil || len(raw) != ed25519.PublicKeySize+ed25519.SignatureSize {
			return nil, errors.New("has a signature that is cut short or malformed")
		}
		if len(signatures) == MaxSignatures {
			return nil, fmt.Errorf("has more than %d signatures", MaxSignatures)
		}
		signatures = append(signatures, signature{PublicKey(raw), raw[ed25519.PublicKeySize:]})
	}
	return signatures, nil
}

// Sign returns the subject's signatures with this key's among them. Those that no longer hold are left out.
func Sign(key ed25519.PrivateKey, subject Subject) (string, error) {
	own := signature{PublicOf(key), ed25519.Sign(key, subject.message())}
	words := []string{own.String()}
	// Signing again is the remedy for malformed ones.
	others, _ := parseSignatures(subject.Signatures)
	for _, other := range others {
		if other.key != own.key && other.holdsFor(subject) {
			words = append(words, other.String())
		}
	}
	if len(words) > MaxSignatures {
		return "", fmt.Errorf("the %s has %d signatures, which is the most: sign a copy that has none", subject.Kind, MaxSignatures)
	}
	// The same keys give the same bytes, in whichever order they signed.
	slices.Sort(words)
	return strings.Join(words, ","), nil
}
