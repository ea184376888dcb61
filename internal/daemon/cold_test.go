package daemon

import (
	"strings"
	"testing"
	"time"

	"coppice.dev/coppice/internal/bucket"
)

func TestAKeysFileIsReadAsPeopleWriteIt(t *testing.T) {
	for _, text := range []string{
		"AWS_ACCESS_KEY_ID=id\nAWS_SECRET_ACCESS_KEY=se/cret=",
		"\ufeff# cold\r\nexport AWS_SECRET_ACCESS_KEY=\"se/cret=\"\r\n\r\nexport AWS_ACCESS_KEY_ID='id' # ours\r\n",
		"[default]\naws_access_key_id = id\naws_secret_access_key = se/cret=\n",
	} {
		if keys, err := readKeys(strings.NewReader(text)); err != nil || keys != (bucket.Keys{AccessKey: "id", SecretKey: "se/cret="}) {
			t.Errorf("%q gave %q and %q (%v)", text, keys.AccessKey, keys.SecretKey, err)
		}
	}
	for _, text := range []string{"", "id:hunter2", "AWS_SECRET_ACCESS_KEY=hunter2", "[a]\naws_access_key_id=hunter2\n[b]\naws_access_key_id=hunter2"} {
		if _, err := readKeys(strings.NewReader(text)); err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q gave %v", text, err)
		}
	}
}

func TestHalfOfColdStorageIsRefusedByName(t *testing.T) {
	t.Setenv(ColdAccessKeyVariable, "")
	t.Setenv(ColdSecretKeyVariable, "")
	place := bucket.Place{Bucket: "cold", Endpoint: "http://127.0.0.1:9000"}
	for want, config := range map[string]ColdConfig{
		"need --cold-bucket":    {After: time.Hour},
		"needs --cold-endpoint": {Place: bucket.Place{Bucket: "cold"}},
		ColdSecretKeyVariable:   {Place: place},
		"--cold-keys-file: ":    {Place: place, KeysFile: t.TempDir()},
	} {
		if err := config.validate(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
