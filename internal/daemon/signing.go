package daemon

import (
	"errors"
	"fmt"

	"coppice.dev/coppice/internal/signing"
)

// SigningConfig holds the settings of signatures.
type SigningConfig struct {
	// TrustedKeys names files.
	TrustedKeys []string
	Require     bool
}

func (c SigningConfig) policy() (signing.Policy, error) {
	if c.Require && len(c.TrustedKeys) == 0 {
		return signing.Policy{}, errors.New("--require-signatures needs --trusted-keys, a file of public keys: `coppice keygen FILE` makes a pair")
	}
	keys, err := signing.ReadPublicKeys(c.TrustedKeys)
	if err != nil {
		return signing.Policy{}, fmt.Errorf("--trusted-keys: %w", err)
	}
	return signing.Policy{Trusted: keys, Required: c.Require}, nil
}
