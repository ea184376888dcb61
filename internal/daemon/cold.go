package daemon

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/resource"

	"coppice.dev/coppice/internal/admission"
	"coppice.dev/coppice/internal/bucket"
	"coppice.dev/coppice/reconcilers"
)

// The bucket's keys have no flags, since anyone on the host can read a command line.
const (
	ColdAccessKeyVariable = "COPPICE_COLD_ACCESS_KEY_ID"
	ColdSecretKeyVariable = "COPPICE_COLD_SECRET_ACCESS_KEY"
)

const (
	// DefaultImportLimit is the default of --import-limit.
	DefaultImportLimit = 16 << 30
	maxKeysFile        = 64 << 10
)

// ColdConfig holds the settings of cold storage and of imports.
type ColdConfig struct {
	Place       bucket.Place
	KeysFile    string
	After       time.Duration
	ImportLimit resource.QuantityValue
}

func (c ColdConfig) validate() error {
	switch limit := c.ImportLimit.AsApproximateFloat64(); {
	case c.ImportLimit.Format != "" && (limit < 1<<20 || limit > 1<<46):
		return errors.New("--import-limit must be from 1Mi to 64Ti, such as 16Gi")
	case c.After < 0:
		return errors.New("--cold-after cannot be negative")
	case c.Place.Bucket == "" && (c.Place != bucket.Place{} || c.KeysFile != "" || c.After != 0):
		return errors.New("--cold-after, --cold-endpoint, --cold-prefix, --cold-region and --cold-keys-file need --cold-bucket")
	case c.Place.Bucket == "":
		return nil
	case c.Place.Endpoint == "":
		return errors.New("--cold-bucket needs --cold-endpoint, the URL of the bucket's server")
	}
	if err := c.Place.Check(); err != nil {
		return fmt.Errorf("--cold-endpoint, --cold-bucket, --cold-prefix or --cold-region: %w", err)
	}
	_, err := c.keys()
	return err
}

// open does not use the network, so the daemon starts while the bucket is down.
func (c ColdConfig) open() (reconcilers.ColdOptions, error) {
	options := reconcilers.ColdOptions{After: c.After, ImportLimit: cmp.Or(c.ImportLimit.Value(), DefaultImportLimit), CheckImported: admission.CheckImported}
	if c.Place.Bucket == "" {
		return options, nil
	}
	keys, err := c.keys()
	if err != nil {
		return options, err
	}
	options.Bucket, err = bucket.Open(c.Place, keys)
	// The daemon's tools have no use for them.
	return options, errors.Join(err, os.Unsetenv(ColdAccessKeyVariable), os.Unsetenv(ColdSecretKeyVariable))
}

func (c ColdConfig) keys() (bucket.Keys, error) {
	keys := bucket.Keys{AccessKey: os.Getenv(ColdAccessKeyVariable), SecretKey: os.Getenv(ColdSecretKeyVariable)}
	variables := ColdAccessKeyVariable + " and " + ColdSecretKeyVariable
	if c.KeysFile == "" {
		if err := keys.Check(); err != nil {
			return keys, fmt.Errorf("--cold-bucket needs keys, and %w: set %s, or give --cold-keys-file", err, variables)
		}
		return keys, nil
	}
	if keys != (bucket.Keys{}) {
		return keys, fmt.Errorf("give either --cold-keys-file or %s, not both", variables)
	}
	file, err := os.Open(c.KeysFile)
	if err == nil {
		defer func() { _ = file.Close() }()
		keys, err = readKeys(file)
	}
	if err != nil {
		return keys, fmt.Errorf("--cold-keys-file: %w", err)
	}
	return keys, nil
}

// readKeys takes a shell's or systemd's file of variables, or the AWS tools' credentials with one profile. It never quotes a line.
func readKeys(from io.Reader) (keys bucket.Keys, err error) {
	text, err := io.ReadAll(io.LimitReader(from, maxKeysFile))
	if err != nil {
		return keys, err
	}
	const form = "write the two lines AWS_ACCESS_KEY_ID=... and AWS_SECRET_ACCESS_KEY=..."
	places := map[string]*string{
		"AWS_ACCESS_KEY_ID": &keys.AccessKey, ColdAccessKeyVariable: &keys.AccessKey,
		"AWS_SECRET_ACCESS_KEY": &keys.SecretKey, ColdSecretKeyVariable: &keys.SecretKey,
	}
	for i, line := range strings.Split(strings.TrimPrefix(string(text), "\ufeff"), "\n") {
		if line = strings.TrimSpace(line); line == "" || strings.ContainsAny(line[:1], "#;[") {
			continue
		}
		name, value, _ := strings.Cut(strings.TrimPrefix(line, "export "), "=")
		place := places[strings.ToUpper(strings.TrimSpace(name))]
		if place == nil || *place != "" {
			return keys, fmt.Errorf("line %d sets something else, or a key for the second time: %s", i+1, form)
		}
		value, _, _ = strings.Cut(value, " #")
		*place = strings.Trim(strings.TrimSpace(value), `"'`)
	}
	if err := keys.Check(); err != nil {
		return keys, fmt.Errorf("%w: %s", err, form)
	}
	return keys, nil
}
