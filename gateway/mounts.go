package gateway

import (
	"context"
	"encoding/json"
	"net/http"
	"path"
	"slices"

	"github.com/gin-gonic/gin"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "coppice.dev/coppice/apis/v1"
)

// maxMounts is the schema's limit. It is checked before any volume is looked up.
const maxMounts = 16

// volumeMount is a mount as E2B's requests and replies have it.
type volumeMount struct {
	Name     string `json:"name"`
	Path     string `json:"path"`
	ReadOnly bool   `json:"readOnly,omitempty"`
}

// resolveMounts finds the Volumes that a request names.
func (g *Gateway) resolveMounts(ctx context.Context, who caller, asked []volumeMount) (mounts []v1.VolumeMount, refusal *apiError) {
	if len(asked) > maxMounts {
		return nil, badRequest("volumeMounts has %d entries, and the limit is %d", len(asked), maxMounts)
	}
	for _, mount := range asked {
		volume, refusal := g.volumeToMount(ctx, who, mount.Name)
		if refusal != nil {
			return nil, refusal
		}
		mounts = append(mounts, v1.VolumeMount{Name: volume.Name, Path: mount.Path, ReadOnly: mount.ReadOnly})
	}
	return mounts, nil
}

// volumeToMount refuses a volume that waiting will not make Ready.
func (g *Gateway) volumeToMount(ctx context.Context, who caller, name string) (*v1.Volume, *apiError) {
	volume, refusal := g.volumeNamed(ctx, who, name)
	if refusal != nil {
		return nil, refusal
	}
	if volume != nil && !isSettled(volume) {
		// The controller reads the same cache, and would call a new one missing.
		volume = g.awaitVolume(ctx, volume, catchUpWait, isSettled)
	}
	if volume == nil {
		return nil, badRequest("there is no volume named %.128q: create it first", name)
	}
	if meta.IsStatusConditionTrue(volume.Status.Conditions, v1.ConditionStalled) {
		return nil, whyNotReady(volume)
	}
	return volume, nil
}

// mountsOf gives a sandbox's mounts under the names that E2B clients know. It is never nil.
func (g *Gateway) mountsOf(ctx context.Context, s *sandbox) []volumeMount {
	mounts := make([]volumeMount, len(s.Spec.Volumes))
	for i, mount := range s.Spec.Volumes {
		mounts[i] = volumeMount(mount)
		var volume v1.Volume
		if g.client.Get(ctx, types.NamespacedName{Namespace: s.Namespace, Name: mount.Name}, &volume, client.UnsafeDisableDeepCopy) == nil {
			mounts[i].Name, mounts[i].ReadOnly = volume.ClientName(), mount.ReadOnly || volume.Spec.ReadOnly
		}
	}
	return mounts
}

func (g *Gateway) listMounts(c *gin.Context, s *sandbox) *apiError {
	return reply(c, http.StatusOK, g.mountsOf(c.Request.Context(), s))
}

func mountedAt(where string) func(v1.VolumeMount) bool {
	return func(mount v1.VolumeMount) bool { return path.Clean(mount.Path) == path.Clean(where) }
}

// addMount ends with the volume mounted, or with the spec as it was.
func (g *Gateway) addMount(c *gin.Context, s *sandbox) *apiError {
	// A client that leaves must not keep a bad mount from being taken back.
	ctx := context.WithoutCancel(c.Request.Context())
	mount, refusal := g.mountFor(c, s)
	if refusal != nil {
		return refusal
	}
	var added bool
	written, refusal := g.editSpec(ctx, s, func(object *v1.Sandbox) *apiError {
		i := slices.IndexFunc(object.Spec.Volumes, mountedAt(mount.Path))
		if added = i < 0; added {
			object.Spec.Volumes = append(object.Spec.Volumes, mount)
		} else if there := object.Spec.Volumes[i]; there.Name != mount.Name || there.ReadOnly != mount.ReadOnly {
			return refuse(http.StatusConflict, "%s has another mount: unmount that first", there.Path)
		}
		return nil
	})
	if refusal != nil {
		return refusal
	}
	observed, refusal := g.awaitSandbox(ctx, written, g.createWait, "take the mount", func(known *sandbox) (bool, *apiError) {
		return true, mountFailure(known, mount)
	})
	if refusal == nil {
		return reply(c, http.StatusCreated, g.mountsOf(ctx, observed))
	}
	if added {
		_, _ = g.changeSpec(ctx, s, func(object *v1.Sandbox) *apiError {
			object.Spec.Volumes = slices.DeleteFunc(object.Spec.Volumes, func(other v1.VolumeMount) bool { return other == mount })
			return nil
		})
	}
	return refusal
}

func (g *Gateway) mountFor(c *gin.Context, s *sandbox) (v1.VolumeMount, *apiError) {
	var (
		body  json.RawMessage
		asked volumeMount
	)
	refusal := readBody(c, &body)
	// A misspelt readOnly would leave the volume open to writes.
	if refusal == nil && isGiven(body) {
		refusal = decodeStrictly("", body, &asked)
	}
	if refusal != nil {
		return v1.VolumeMount{}, refusal
	}
	if asked.Name == "" || asked.Path == "" {
		return v1.VolumeMount{}, badRequest(`name and path are required, as in {"name": "datasets", "path": "/data"}`)
	}
	volume, refusal := g.volumeToMount(c.Request.Context(), caller{namespace: s.Namespace}, asked.Name)
	if refusal != nil {
		return v1.VolumeMount{}, refusal
	}
	if known := g.awaitVolume(c.Request.Context(), volume, g.createWait, isSettled); known != nil && !isReadyVolume(known) {
		return v1.VolumeMount{}, whyNotReady(known)
	}
	return v1.VolumeMount{Name: volume.Name, Path: asked.Path, ReadOnly: asked.ReadOnly}, nil
}

// mountFailure is also nil for a sandbox that is paused without its processes, which gets the mount when it starts.
func mountFailure(s *sandbox, mount v1.VolumeMount) *apiError {
	problem := problemOf(s.Status.Conditions)
	if problem == nil || slices.ContainsFunc(s.Status.Volumes, mountedAt(mount.Path)) {
		return nil
	}
	switch problem.Reason {
	case v1.ReasonMountRefused, v1.ReasonVolumeNotFound, v1.ReasonUnsupported:
		return badRequest("%s", problem.Message)
	case v1.ReasonHostError:
		return refuse(http.StatusInternalServerError, "%s", problem.Message)
	}
	if s.Status.Pause != nil && problem.Reason != v1.ReasonVolumeNotReady {
		return nil
	}
	return refuse(http.StatusConflict, "%s", problem.Message)
}

func (g *Gateway) removeMount(c *gin.Context, s *sandbox) *apiError {
	where := c.Query("path")
	if where == "" {
		return badRequest("path is required in the query, as in ?path=/data")
	}
	observed, refusal := g.changeSpec(c.Request.Context(), s, func(object *v1.Sandbox) *apiError {
		if !slices.ContainsFunc(object.Spec.Volumes, mountedAt(where)) {
			return refuse(http.StatusNotFound, "no volume is mounted at %.255q", where)
		}
		object.Spec.Volumes = slices.DeleteFunc(object.Spec.Volumes, mountedAt(where))
		return nil
	})
	if refusal != nil {
		return refusal
	}
	if problem := problemOf(observed.Status.Conditions); problem != nil && slices.ContainsFunc(observed.Status.Volumes, mountedAt(where)) {
		return refuse(http.StatusInternalServerError, "%s", problem.Message)
	}
	c.Status(http.StatusNoContent)
	return nil
}
