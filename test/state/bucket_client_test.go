package state

import (
	"errors"
	"io"
	"strings"
	"testing"

	"github.com/minio/minio-go/v7"

	"coppice.dev/coppice/internal/bucket"
	"coppice.dev/coppice/test/harness"
)

func TestABucketClientNamesTheCauseOfEachFailure(t *testing.T) {
	t.Parallel()
	s3 := harness.NewS3(t)
	open := func(name, secret string) *bucket.Client {
		client, err := bucket.Open(bucket.Place{Endpoint: s3.Endpoint + "/", Bucket: name, Prefix: "/a/b/"}, bucket.Keys{AccessKey: s3.AccessKey + "\n", SecretKey: secret})
		harness.Must(t, err)
		t.Cleanup(client.Close)
		return client
	}
	fails := func(err, want error) {
		t.Helper()
		if !errors.Is(err, want) || strings.Contains(err.Error(), s3.AccessKey) {
			t.Errorf("got %v, want %v", err, want)
		}
	}
	client := open(s3.Bucket, s3.SecretKey)
	put := func(name string) error {
		_, err := client.PutObject(t.Context(), client.Bucket, client.Key(name), strings.NewReader("abc"), 3, minio.PutObjectOptions{})
		return client.Explain(err)
	}
	get := func(name string) (string, error) {
		object, err := client.GetObject(t.Context(), client.Bucket, client.Key(name), minio.GetObjectOptions{})
		harness.Must(t, err)
		content, err := io.ReadAll(object)
		return string(content), client.Explain(errors.Join(err, object.Close()))
	}

	harness.Must(t, client.Probe(t.Context()))
	harness.Must(t, put("c"))
	s3.AwaitObject(t, "a/b/c", "abc")
	s3.Damage(t, "a/b/c")
	if got, err := get("c"); got != "a\x9dc" {
		t.Errorf("a damaged object reads %q, %v", got, err)
	}
	_, err := get("missing")
	fails(err, bucket.ErrNoObject)
	fails(open("missing", s3.SecretKey).Probe(t.Context()), bucket.ErrNoBucket)
	fails(open(s3.Bucket, "wrong").Probe(t.Context()), bucket.ErrDenied)
	free := s3.Fill(t)
	fails(put("d"), bucket.ErrRefused)
	free()
	s3.Stop()
	fails(client.Probe(t.Context()), bucket.ErrUnreachable)
	s3.Start(t)
	harness.Must(t, put("d"))
}
