package gateway

import (
	"context"
	"encoding/json"
	"net/http"
	"slices"
	"strings"

	"github.com/gin-gonic/gin"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "coppice.dev/coppice/apis/v1"
)

const maxNamedUsers = 5

func (g *Gateway) changeVolume(c *gin.Context, volume *v1.Volume) *apiError {
	var body json.RawMessage
	if refusal := readBody(c, &body); refusal != nil {
		return refusal
	}
	// The size reaches the store as it was written, since admission has the best words for a bad one.
	var spec struct {
		Size     any   `json:"size,omitempty"`
		ReadOnly *bool `json:"readOnly,omitempty"`
	}
	if isGiven(body) {
		if refusal := decodeStrictly("", body, &spec); refusal != nil {
			return refusal
		}
	}
	if spec.Size == nil && spec.ReadOnly == nil {
		return badRequest("give size or readOnly")
	}
	// What was decoded always encodes.
	patch, _ := json.Marshal(map[string]any{"metadata": map[string]any{"uid": volume.UID}, "spec": spec})
	writing, cancel := writeContext(c.Request.Context())
	defer cancel()
	changed := volume.DeepCopy()
	if err := g.client.Patch(writing, changed, client.RawPatch(types.MergePatchType, patch)); apierrors.IsNotFound(err) {
		return volumeNotFound(c.Param("id"))
	} else if err != nil {
		return storeError(err)
	}
	isObserved := func(known *v1.Volume) bool {
		return known == nil || known.Status.ObservedGeneration >= changed.Generation
	}
	switch known := g.awaitVolume(c.Request.Context(), changed, g.createWait, isObserved); {
	case known == nil:
		return volumeNotFound(c.Param("id"))
	case !isObserved(known):
		return tooSlow("volume", "take the change", g.createWait, known.Status.Conditions)
	default:
		return g.replyWithVolume(c, http.StatusOK, known)
	}
}

func (g *Gateway) deleteVolume(c *gin.Context, volume *v1.Volume) *apiError {
	ctx := c.Request.Context()
	users, refusal := g.usersOf(ctx, volume)
	if refusal != nil {
		return refusal
	}
	if len(users) > 0 {
		return refuse(http.StatusConflict, "volume %q is in use: first unmount it from, or kill, %s", volume.ClientName(), strings.Join(users, ", "))
	}
	c.Status(http.StatusNoContent)
	return g.removeVolume(ctx, volume)
}

// usersOf names a few of the sandboxes that keep a volume. The cache may trail a kill or an
// unmount, so the store confirms each. One that the cache lacks is left to the finalizer.
func (g *Gateway) usersOf(ctx context.Context, volume *v1.Volume) (users []string, refusal *apiError) {
	var list v1.SandboxList
	if err := g.client.List(ctx, &list, client.InNamespace(volume.Namespace), client.UnsafeDisableDeepCopy); err != nil {
		return nil, storeError(err)
	}
	keeps := func(s *v1.Sandbox) bool {
		return s.DeletionTimestamp == nil && slices.ContainsFunc(s.Spec.Volumes, func(mount v1.VolumeMount) bool { return mount.Name == volume.Name })
	}
	for i := range list.Items {
		if !keeps(&list.Items[i]) {
			continue
		}
		if len(users) == maxNamedUsers {
			return append(users, "others"), nil
		}
		var stored v1.Sandbox
		if err := g.reader.Get(ctx, client.ObjectKeyFromObject(&list.Items[i]), &stored); client.IgnoreNotFound(err) != nil {
			return nil, storeError(err)
		}
		if keeps(&stored) {
			users = append(users, "sandbox "+stored.Name)
		}
	}
	return users, nil
}

// removeVolume returns once the name is free again.
func (g *Gateway) removeVolume(ctx context.Context, volume *v1.Volume) *apiError {
	writing, cancel := writeContext(ctx)
	defer cancel()
	if err := g.client.Delete(writing, volume.DeepCopy(), client.Preconditions{UID: &volume.UID}); apierrors.IsNotFound(err) || apierrors.IsConflict(err) {
		return volumeNotFound(volumeIDOf(volume))
	} else if err != nil {
		return storeError(err)
	}
	if left := g.awaitVolume(ctx, volume, g.createWait, func(known *v1.Volume) bool { return known == nil }); left != nil {
		return tooSlow("volume", "go", g.createWait, left.Status.Conditions)
	}
	return nil
}

func (g *Gateway) uploadImage(c *gin.Context, volume *v1.Volume) *apiError {
	ctx := c.Request.Context()
	refusal := g.receiveImage(c, volume)
	if refusal != nil {
		closeAfterReply(c.Request, c.Writer.Header())
		return refusal
	}
	if volume = g.awaitVolume(ctx, volume, g.createWait, func(known *v1.Volume) bool { return known == nil || isReadyVolume(known) }); volume == nil {
		return volumeNotFound(c.Param("id"))
	}
	return g.replyWithVolume(c, http.StatusOK, volume)
}

func (g *Gateway) receiveImage(c *gin.Context, volume *v1.Volume) *apiError {
	ctx := c.Request.Context()
	if volume.Spec.Source == nil || volume.Spec.Source.Image == nil {
		return refuse(http.StatusConflict, "volume %q takes no disk image: create one with source.image", volume.ClientName())
	}
	if c.Request.ContentLength > volume.Spec.Size.Value() {
		return refuse(http.StatusRequestEntityTooLarge, "the image has %d bytes, and the volume's size is %s: raise that", c.Request.ContentLength, volume.Spec.Size)
	}
	g.awaitVolume(ctx, volume, g.createWait, func(known *v1.Volume) bool {
		return known == nil || known.Status.ObservedGeneration >= volume.Generation
	})
	body := newPacedBody(c)
	return body.explain(g.host.UploadVolumeImage(ctx, string(volume.UID), body))
}
