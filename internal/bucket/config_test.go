package bucket

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func TestAMistypedPlaceIsRefusedWithItsCause(t *testing.T) {
	const server = "https://s3.example.org"
	for place, saying := range map[Place]string{
		{Bucket: "data"}: "https://",
		{Endpoint: "s3.example.org:9000", Bucket: "data"}:               "https://",
		{Endpoint: "s3://data", Bucket: "data"}:                         "https://",
		{Endpoint: server + "/data", Bucket: "data"}:                    "end after its host",
		{Endpoint: server + ":99999", Bucket: "data"}:                   "port",
		{Endpoint: server + "\nenv_auth = true", Bucket: "data"}:        "https://",
		{Endpoint: "https://me:hunter2@s3.example.org", Bucket: "data"}: "password",
		{Endpoint: "http://169.254.0.1", Bucket: "data"}:                "link-local",
		{Endpoint: "http://[::ffff:169.254.0.1]", Bucket: "data"}:       "link-local",
		{Endpoint: server}:                                             "bucket's name",
		{Endpoint: server, Bucket: "s3://data"}:                        "the name alone",
		{Endpoint: server, Bucket: "data/folder"}:                      "as the prefix",
		{Endpoint: server, Bucket: "--config"}:                         "bucket's name",
		{Endpoint: server, Bucket: "data", Region: "x\nenv_auth=true"}: "region",
		{Endpoint: server, Bucket: "data", Prefix: "a/../../other"}:    `".."`,
		{Endpoint: server, Bucket: "data", Prefix: "a//b"}:             "empty",
		{Endpoint: server, Bucket: "data", Prefix: "．．/other"}:         "look-alike",
		{Endpoint: server, Bucket: "data", Prefix: "a\nb"}:             "control",
	} {
		if err := place.Check(); err == nil || !strings.Contains(err.Error(), saying) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q: got %v, want a refusal that says %q", place, err, saying)
		}
	}
}

func TestKeysAreNeverQuoted(t *testing.T) {
	spec := Spec{Place: Place{Endpoint: "https://s3.example.org", Bucket: "data"}, Keys: Keys{"hunter1", "hunter2\nenv_auth = true"}}
	err := spec.Check()
	if text := fmt.Sprintf("%v %+v %s", err, spec, spec.Keys.redact("no such key as hunter1")); err == nil || strings.Contains(text, "hunter") {
		t.Error(text)
	}
}

func TestAFileWhoseRecordACrashToreIsStillSent(t *testing.T) {
	m, cache, place := Mount{Dir: t.TempDir()}, t.TempDir(), Place{Endpoint: "http://127.0.0.1:1", Bucket: "data", Prefix: "team"}
	write := func(root, name, text string) {
		path := filepath.Join(root, remoteName, "data/team", name)
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	for name, record := range map[string]string{"sent": `{"Dirty":false}`, "a/torn": ""} {
		write(cache, name, "hello")
		write(m.path(recordsTree), name, record)
	}
	write(m.path(recordsTree), "orphan", "")
	if err := m.prepareCache(t.Context(), Spec{Place: place, Keys: Keys{"a", "b"}}, cache); err != nil {
		t.Fatal(err)
	}
	if unsent, more, err := m.Unsent(place, 3); more || !slices.Equal(unsent, []string{"a/torn"}) {
		t.Errorf("got %q, %t, %v", unsent, more, err)
	}
	if _, more, err := m.Unsent(place, 2); !more {
		t.Errorf("its folder does not count towards the limit (%v)", err)
	}
	if record, err := os.ReadFile(filepath.Join(m.path(recordsTree), remoteName, "data/team/a/torn")); !strings.Contains(string(record), `"Size":5}],"Fingerprint":"","Dirty":true`) {
		t.Errorf("got %s, %v", record, err)
	}
}
