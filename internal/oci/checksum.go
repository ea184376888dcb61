package oci

import (
	"encoding/hex"
	"hash"

	v1 "github.com/google/go-containerregistry/pkg/v1"
)

// A checksum takes bytes that should have a digest.
type checksum struct {
	hash.Hash
	want v1.Hash
}

func newChecksum(want v1.Hash) (checksum, error) {
	sum, err := v1.Hasher(want.Algorithm)
	if err != nil {
		return checksum{}, damaged("a digest in the image", err)
	}
	return checksum{sum, want}, nil
}

func (c checksum) check(what string) error {
	if got := hex.EncodeToString(c.Sum(nil)); got != c.want.Hex {
		return refuse(Invalid, "%s has the checksum %s:%s, and should have %s: it is damaged, or is not the one that was meant", what, c.want.Algorithm, got, c.want)
	}
	return nil
}
