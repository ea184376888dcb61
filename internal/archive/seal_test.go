package archive_test

import (
	"bytes"
	"crypto/ed25519"
	"errors"
	"io"
	"slices"
	"testing"

	"coppice.dev/coppice/internal/archive"
	"coppice.dev/coppice/internal/signing"
)

var (
	signingKey = ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))
	strict     = signing.Policy{Trusted: []signing.PublicKey{signing.PublicOf(signingKey)}, Required: true}
)

// twoParts is an archive whose tars are plain text.
func twoParts(t *testing.T, image, layer, settings string) []byte {
	t.Helper()
	var whole bytes.Buffer
	sum := archive.NewSum()
	_, _ = io.WriteString(sum, image)
	write := func(manifest archive.Manifest, text string) {
		manifest.ImageSHA256 = sum.SHA256()
		if err := archive.Write(&whole, manifest, func(tar io.Writer) error { _, err := io.WriteString(tar, text); return err }); err != nil {
			t.Fatal(err)
		}
	}
	write(archive.Manifest{Part: archive.Image}, image)
	write(archive.Manifest{Part: archive.Layer, Snapshot: []byte(settings)}, layer)
	return whole.Bytes()
}

func sealed(t *testing.T, whole []byte) []byte {
	t.Helper()
	var signed bytes.Buffer
	if err := archive.Sign(&signed, bytes.NewReader(whole), func(s signing.Subject) (string, error) { return signing.Sign(signingKey, s) }); err != nil {
		t.Fatal(err)
	}
	return signed.Bytes()
}

// admit reads as an import does, and counts the parts that a host would keep.
func admit(whole []byte) (kept int, err error) {
	reader := archive.NewReader(bytes.NewReader(whole), archive.Platform{})
	seal, err := reader.Seal()
	if err != nil {
		return 0, err
	}
	if _, err := strict.Check(seal); err != nil {
		return 0, err
	}
	for i, kind := range []archive.Kind{archive.Image, archive.Layer} {
		part, err := reader.Next(kind)
		if err == nil {
			err = part.Lend(func(io.Reader) error { return nil })
		}
		if err != nil {
			return i, err
		}
	}
	return 2, reader.End()
}

func TestSigningAddsOneLineAndOnlyOnce(t *testing.T) {
	plain := twoParts(t, "image", "layer", "{}")
	signed := sealed(t, plain)
	if _, rest, _ := bytes.Cut(signed, []byte("\n")); !bytes.Equal(rest, plain) || !bytes.Equal(sealed(t, signed), signed) {
		t.Errorf("got %q", signed)
	}
	if _, err := admit(signed); err != nil {
		t.Error(err)
	}
}

func TestASealHoldsForNoOtherSoundArchive(t *testing.T) {
	line, _, _ := bytes.Cut(sealed(t, twoParts(t, "image", "layer", "{}")), []byte("\n"))
	for name, c := range map[string]struct {
		other []byte
		kept  int
	}{
		"image":    {twoParts(t, "other", "layer", "{}"), 0},
		"layer":    {twoParts(t, "image", "other", "{}"), 1},
		"settings": {twoParts(t, "image", "layer", `{"command":["other"]}`), 1},
	} {
		if kept, err := admit(slices.Concat(line, []byte("\n"), c.other)); kept != c.kept || !errors.Is(err, signing.ErrRefused) {
			t.Errorf("with another %s, %d parts passed: %v", name, kept, err)
		}
	}
}

func TestNoByteOfASignedArchiveCanChangeOrGo(t *testing.T) {
	signed := sealed(t, twoParts(t, "image", "layer", "{}"))
	for i := range signed {
		changed := slices.Clone(signed)
		changed[i] ^= 1
		if _, err := admit(changed); err == nil {
			t.Errorf("a change at %d passed", i)
		}
		if _, err := admit(signed[:i]); err == nil {
			t.Errorf("the first %d bytes passed", i)
		}
	}
}
