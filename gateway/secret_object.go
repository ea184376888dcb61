package gateway

import (
	"cmp"
	"context"
	"encoding/json"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"coppice.dev/coppice/internal/secretref"
)

const (
	secretIDPrefix = "sec_"

	// A Secret that kubectl made has none of these.
	annotationSecretName     = "coppice.dev/secret-name"
	annotationSecretVersion  = "coppice.dev/secret-version"
	annotationSecretUpdated  = "coppice.dev/secret-updated"
	annotationSecretMetadata = "coppice.dev/secret-metadata"
)

// errSecretNotFound does not quote the path, where a caller may have put the value by mistake.
var errSecretNotFound = refuse(http.StatusNotFound, "no secret has that name or id")

type secretInfo struct {
	SecretID       string            `json:"secretID"`
	Name           string            `json:"name"`
	CurrentVersion int64             `json:"currentVersion"`
	Metadata       map[string]string `json:"metadata"`
	CreatedAt      time.Time         `json:"createdAt"`
	UpdatedAt      time.Time         `json:"updatedAt"`
}

// secretNameOf is empty for an object that is no secret of this API's.
func secretNameOf(object *corev1.Secret) string {
	if _, found := secretref.ValueIn(object.Data); !found || object.DeletionTimestamp != nil {
		return ""
	}
	for _, text := range []string{object.Annotations[annotationSecretName], object.Name} {
		if name, err := secretref.ParseName(text); err == nil && secretref.ObjectName(name) == object.Name {
			return name
		}
	}
	return ""
}

func secretIDOf(uid types.UID) string {
	return secretIDPrefix + strings.ReplaceAll(string(uid), "-", "")
}

func secretInfoOf(object *corev1.Secret) secretInfo {
	info := secretInfo{SecretID: secretIDOf(object.UID), Name: secretNameOf(object), CurrentVersion: 1, CreatedAt: object.CreationTimestamp.UTC()}
	if version, err := strconv.ParseInt(object.Annotations[annotationSecretVersion], 10, 63); err == nil {
		info.CurrentVersion = max(version, 1)
	}
	updated, _ := time.Parse(time.RFC3339, object.Annotations[annotationSecretUpdated])
	info.UpdatedAt = cmp.Or(updated, info.CreatedAt)
	if json.Unmarshal([]byte(object.Annotations[annotationSecretMetadata]), &info.Metadata) != nil || info.Metadata == nil {
		info.Metadata = map[string]string{}
	}
	return info
}

func newSecret(who caller, name string) *corev1.Secret {
	return &corev1.Secret{ObjectMeta: metav1.ObjectMeta{
		Namespace: who.namespace, Name: secretref.ObjectName(name),
		Labels: map[string]string{labelCreatedBy: createdByGateway}, Annotations: map[string]string{annotationSecretName: name},
	}}
}

// setSecret keeps the metadata if the request has none.
func setSecret(object *corev1.Secret, request secretRequest) {
	object.Data = map[string][]byte{secretref.Key: []byte(*request.Value)}
	if request.Metadata != nil {
		encoded, _ := json.Marshal(request.Metadata)
		metav1.SetMetaDataAnnotation(&object.ObjectMeta, annotationSecretMetadata, string(encoded))
	}
}

func raiseSecretVersion(object *corev1.Secret, now time.Time) {
	metav1.SetMetaDataAnnotation(&object.ObjectMeta, annotationSecretVersion, strconv.FormatInt(secretInfoOf(object).CurrentVersion+1, 10))
	metav1.SetMetaDataAnnotation(&object.ObjectMeta, annotationSecretUpdated, now.UTC().Truncate(time.Millisecond).Format(time.RFC3339Nano))
}

// secretObject asks the store itself, so that no cache holds values. It is nil if there is none.
func (g *Gateway) secretObject(ctx context.Context, who caller, objectName string) (*corev1.Secret, *apiError) {
	var object corev1.Secret
	switch err := g.reader.Get(ctx, types.NamespacedName{Namespace: who.namespace, Name: objectName}, &object); {
	case apierrors.IsNotFound(err):
		return nil, nil
	case err != nil:
		return nil, storeError(err)
	}
	return &object, nil
}

func (g *Gateway) secretObjects(ctx context.Context, who caller) ([]metav1.PartialObjectMetadata, *apiError) {
	var list metav1.PartialObjectMetadataList
	list.SetGroupVersionKind(corev1.SchemeGroupVersion.WithKind("SecretList"))
	if err := g.reader.List(ctx, &list, client.InNamespace(who.namespace)); err != nil {
		return nil, storeError(err)
	}
	return list.Items, nil
}

// findSecret takes a name or an id.
func (g *Gateway) findSecret(ctx context.Context, who caller, reference string) (*corev1.Secret, *apiError) {
	reference, err := secretref.ParseName(reference)
	if err != nil {
		return nil, errSecretNotFound
	}
	objectName := secretref.ObjectName(reference)
	if strings.HasPrefix(reference, secretIDPrefix) {
		objects, refusal := g.secretObjects(ctx, who)
		if refusal != nil {
			return nil, refusal
		}
		if i := slices.IndexFunc(objects, func(object metav1.PartialObjectMetadata) bool { return secretIDOf(object.UID) == reference }); i >= 0 {
			objectName = objects[i].Name
		}
	}
	object, refusal := g.secretObject(ctx, who, objectName)
	if refusal == nil && (object == nil || secretNameOf(object) == "" || secretNameOf(object) != reference && secretIDOf(object.UID) != reference) {
		return nil, errSecretNotFound
	}
	return object, refusal
}
