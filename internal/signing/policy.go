package signing

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

// ErrRefused is the cause of every refusal by a Policy.
var ErrRefused = errors.New("refused")

// Policy says whose signatures count. The zero value admits everything.
type Policy struct {
	Trusted []PublicKey `json:"trusted,omitempty"`
	// Required refuses what no trusted key signed. Without it, only a broken signature is refused.
	Required bool `json:"required,omitempty"`
}

// Check returns the trusted keys that signed a subject, or says why it is refused and what to do.
// The caller must see to it that the bytes it goes on to use have the subject's checksums.
func (p Policy) Check(subject Subject) (signers []PublicKey, err error) {
	if len(p.Trusted) == 0 && !p.Required {
		return nil, nil
	}
	refuse := func(format string, args ...any) ([]PublicKey, error) {
		return nil, fmt.Errorf("%w: the %s %s", ErrRefused, subject.Kind, fmt.Sprintf(format, args...))
	}
	signatures, err := parseSignatures(subject.Signatures)
	if err != nil {
		return refuse("%v; copy it again, or %s", err, howToSign[subject.Kind])
	}
	var broken, strangers []PublicKey
	for _, s := range signatures {
		switch {
		case !slices.Contains(p.Trusted, s.key):
			strangers = append(strangers, s.key)
		case s.holdsFor(subject):
			signers = append(signers, s.key)
		default:
			broken = append(broken, s.key)
		}
	}
	switch {
	case len(signers) > 0:
		return signers, nil
	case len(broken) > 0:
		return refuse("is not what the key %s signed; get the original or, if the change is yours, %s", Names(broken), howToSign[subject.Kind])
	case !p.Required:
		return nil, nil
	case len(strangers) > 0:
		return refuse("is signed only by %s, which is not trusted; add that public key to --trusted-keys, or %s", Names(strangers), howToSign[subject.Kind])
	}
	return refuse("is not signed, and a signature by one of --trusted-keys is required; %s", howToSign[subject.Kind])
}

var howToSign = map[Kind]string{
	Image:           "run `coppice sign IMAGE --signing-key KEY` with a trusted key, and use the image that it prints",
	SnapshotArchive: "run `coppice sign FILE --signing-key KEY` with a trusted key",
	RootArchive:     "run `coppice sign FILE --signing-key KEY` with a trusted key, and put the text of FILE.sig in source.archive.signature",
}

// Names lists the keys' fingerprints.
func Names(keys []PublicKey) string {
	names := make([]string, len(keys))
	for i, key := range keys {
		names[i] = key.String()
	}
	return strings.Join(names, ", ")
}
