package gateway

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"
)

func TestAnUploadURLExpires(t *testing.T) {
	keys, signer := newKeyring("key", []byte("secret")), caller{namespace: "tenant"}
	putUntil := func(expires time.Time) (caller, *apiError) {
		return keys.uploader(httptest.NewRequest(http.MethodPut, "/templates/uploads/a?"+keys.uploadQuery(signer, "a", expires), nil))
	}
	if who, refusal := putUntil(time.Now().Add(uploadLinkLife)); refusal != nil || who != signer {
		t.Errorf("a fresh URL gives %v, %v", who, refusal)
	}
	if _, refusal := putUntil(time.Now().Add(-time.Minute)); refusal == nil || !strings.Contains(refusal.Message, "expired") {
		t.Errorf("an old URL gives %v", refusal)
	}
}
