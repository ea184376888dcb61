package signing

import (
	"crypto/ed25519"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/youmark/pkcs8"
	"golang.org/x/crypto/ssh"
)

// ReadPrivateKey reads PKCS #8 or OpenSSH's format. It calls passphrase only for a key that has one.
func ReadPrivateKey(path string, passphrase func() ([]byte, error)) (ed25519.PrivateKey, error) {
	text, err := ReadText(path)
	if err != nil {
		return nil, err
	}
	parsed, err := parsePrivateKey(text, passphrase)
	switch key := parsed.(type) {
	case ed25519.PrivateKey:
		return key, nil
	case *ed25519.PrivateKey:
		return *key, nil
	}
	if err == nil {
		err = errAlgorithm
	}
	return nil, fmt.Errorf("%s: %w", path, err)
}

func parsePrivateKey(text string, passphrase func() ([]byte, error)) (any, error) {
	var private []*pem.Block
	for block, rest := pem.Decode([]byte(text)); block != nil; block, rest = pem.Decode(rest) {
		if strings.HasSuffix(block.Type, "PRIVATE KEY") {
			private = append(private, block)
		}
	}
	if len(private) != 1 {
		return nil, whyNotOneKey(text, len(private))
	}
	block := private[0]
	encoded := pem.EncodeToMemory(block)
	key, err := ssh.ParseRawPrivateKey(encoded)
	_, lockedBySSH := errors.AsType[*ssh.PassphraseMissingError](err)
	if !lockedBySSH && block.Type != "ENCRYPTED PRIVATE KEY" {
		if err != nil {
			return nil, fmt.Errorf("%w (%v)", errAlgorithm, err)
		}
		return key, nil
	}
	secret, err := passphrase()
	if err != nil {
		return nil, err
	}
	if lockedBySSH {
		key, err = ssh.ParseRawPrivateKeyWithPassphrase(encoded, secret)
	} else {
		key, err = pkcs8.ParsePKCS8PrivateKey(block.Bytes, secret)
	}
	if err != nil {
		return nil, fmt.Errorf("the passphrase does not open it (%v)", err)
	}
	return key, nil
}

func whyNotOneKey(text string, count int) error {
	_, notPublic := parsePublicKeys(text)
	switch {
	case count > 1:
		return fmt.Errorf("it holds %d private keys: keep one to a file", count)
	case notPublic == nil:
		return errors.New("it is a public key: sign with the private one, whose name usually lacks .pub")
	case strings.Contains(text, "PRIVATE KEY-----"):
		return errDamagedKey
	}
	return errors.New("it holds no private key in PEM's or OpenSSH's format: convert it, or make one with `coppice keygen FILE`")
}

// WriteKeyPair makes a key, and writes it to path and its public half to path.pub. It replaces no file.
func WriteKeyPair(path string) (PublicKey, error) {
	public, private, err := ed25519.GenerateKey(nil)
	if err != nil {
		return PublicKey{}, err
	}
	// Keys of this algorithm always encode.
	privateBytes, _ := x509.MarshalPKCS8PrivateKey(private)
	publicBytes, _ := x509.MarshalPKIXPublicKey(public)
	if err := writeNew(path, 0o600, &pem.Block{Type: "PRIVATE KEY", Bytes: privateBytes}); err != nil {
		return PublicKey{}, err
	}
	if err := writeNew(path+".pub", 0o644, &pem.Block{Type: "PUBLIC KEY", Bytes: publicBytes}); err != nil {
		return PublicKey{}, errors.Join(err, os.Remove(path))
	}
	return PublicKey(public), nil
}

func writeNew(path string, mode os.FileMode, block *pem.Block) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if errors.Is(err, os.ErrExist) {
		return fmt.Errorf("%s exists, and a key is never replaced: choose another name", path)
	}
	if err != nil {
		return err
	}
	if err := errors.Join(pem.Encode(file, block), file.Sync(), file.Close()); err != nil {
		return errors.Join(err, os.Remove(path))
	}
	return nil
}
