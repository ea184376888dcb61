package signing

import (
	"bytes"
	"crypto/ed25519"
	"errors"
	"slices"
	"strings"
	"testing"
)

func keyNumber(n byte) ed25519.PrivateKey {
	return ed25519.NewKeyFromSeed(bytes.Repeat([]byte{n}, ed25519.SeedSize))
}

func signedBy(t *testing.T, subject Subject, numbers ...byte) Subject {
	t.Helper()
	for _, n := range numbers {
		var err error
		subject.Signatures, err = Sign(keyNumber(n), subject)
		must(t, err)
	}
	return subject
}

var (
	root   = RootArchiveSubject(strings.Repeat("a", 64), "")
	strict = Policy{Trusted: []PublicKey{PublicOf(keyNumber(1))}, Required: true}
)

func TestOnlyATrustedKeysSignatureOfTheSameThingCounts(t *testing.T) {
	good := signedBy(t, root, 1).Signatures
	for name, c := range map[string]struct {
		subject Subject
		// refusal is empty if it passes. broken means that it is refused even where no signature is required.
		refusal string
		broken  bool
	}{
		"trusted":          {subject: signedBy(t, root, 1)},
		"among strangers":  {subject: signedBy(t, root, 2, 1, 3)},
		"as typed":         {subject: RootArchiveSubject("sha256:"+strings.Repeat("A", 64), " "+good+"\r\n")},
		"unsigned":         {root, "source.archive.signature", false},
		"by a stranger":    {signedBy(t, root, 2), PublicOf(keyNumber(2)).String() + ", which is not trusted", false},
		"other bytes":      {RootArchiveSubject(strings.Repeat("b", 64), good), "is not what the key", true},
		"another kind":     {Subject{Image, root.Checksums, good}, "is not what the key", true},
		"cut short":        {Subject{RootArchive, root.Checksums, good[:len(good)-4]}, "malformed", true},
		"past their limit": {Subject{RootArchive, root.Checksums, strings.Repeat(good+",", MaxSignatures+1)}, "more than 16", true},
	} {
		t.Run(name, func(t *testing.T) {
			signers, err := strict.Check(c.subject)
			if c.refusal != "" {
				wantError(t, err, c.refusal)
			} else if err != nil || !slices.Equal(signers, strict.Trusted) {
				t.Errorf("got %v, %v", signers, err)
			}
			if _, err := (Policy{Trusted: strict.Trusted}).Check(c.subject); errors.Is(err, ErrRefused) != c.broken {
				t.Errorf("where none is required: %v", err)
			}
			_, err = Policy{}.Check(c.subject)
			must(t, err)
		})
	}
}

func TestSigningAgainKeepsWhatHoldsAndDropsTheRest(t *testing.T) {
	both := signedBy(t, root, 1, 2).Signatures
	if again := signedBy(t, root, 2, 1, 1).Signatures; again != both || strings.Count(both, ",") != 1 {
		t.Errorf("got %q and %q", both, again)
	}
	if changed := signedBy(t, RootArchiveSubject(strings.Repeat("b", 64), both), 3); strings.Contains(changed.Signatures, ",") {
		t.Errorf("stale signatures stayed: %s", changed.Signatures)
	}
}

func TestEveryByteOfAnImagesConfigIsSigned(t *testing.T) {
	before, after := `{"config":{"Env":["A=1"],"Labels":{"`+Label+`":"`, `"}},"rootfs":{"diff_ids":["sha256:00"]}}`
	config := []byte(before + signedBy(t, ImageSubject([]byte(before+after)), 1).Signatures + after)
	_, err := strict.Check(ImageSubject(config))
	must(t, err)
	for i := range config {
		changed := slices.Clone(config)
		changed[i] ^= 1
		if _, err := strict.Check(ImageSubject(changed)); err == nil {
			t.Errorf("this passed: %s", changed)
		}
	}
}
