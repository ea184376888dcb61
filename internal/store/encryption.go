package store

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"fmt"
	"path/filepath"
	"strings"

	clientv3 "go.etcd.io/etcd/client/v3"
	"k8s.io/apiserver/pkg/storage/value"
	"k8s.io/apiserver/pkg/storage/value/encrypt/secretbox"
)

const secretKeyFile = "secrets.key"

// secretPrefix is Kubernetes' own format, which leaves room for a second key.
const secretPrefix = "k8s:enc:secretbox:v1:key1:"

// loadSecretCipher returns what encrypts Secrets. It fails, rather than start with
// a new key, when the stored Secrets need one that is missing or different.
func loadSecretCipher(ctx context.Context, dir string, database *database) (value.Transformer, error) {
	client := database.client()
	defer func() { _ = client.Close() }()
	stored, err := client.KV.Get(ctx, keyPrefix+"/secrets/", clientv3.WithPrefix(), clientv3.WithLimit(1))
	if err != nil {
		return nil, err
	}

	var key [32]byte
	path := filepath.Join(dir, secretKeyFile)
	text, err := readOrCreate(path, func() ([]byte, error) {
		if len(stored.Kvs) > 0 {
			return nil, fmt.Errorf("%s is missing, and the stored Secrets cannot be read without it: restore it from a backup", path)
		}
		_, _ = rand.Read(key[:])
		return fmt.Appendf(nil, "%x\n", key), nil
	})
	if err != nil {
		return nil, err
	}
	decoded, err := hex.DecodeString(strings.TrimSpace(string(text)))
	if err != nil || len(decoded) != len(key) {
		return nil, fmt.Errorf("%s is not 64 hexadecimal digits: restore it from a backup", path)
	}
	cipher := value.NewPrefixTransformers(nil, value.PrefixTransformer{
		Prefix: []byte(secretPrefix), Transformer: secretbox.NewSecretboxTransformer([32]byte(decoded)),
	})
	for _, secret := range stored.Kvs {
		if _, _, err := cipher.TransformFromStorage(ctx, secret.Value, value.DefaultContext(secret.Key)); err != nil {
			return nil, fmt.Errorf("%s is not the key of the stored Secrets: restore it from a backup", path)
		}
	}
	return cipher, nil
}
