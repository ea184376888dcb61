package gateway

import (
	"context"
	"net/http"
	"time"

	"github.com/gin-gonic/gin"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "coppice.dev/coppice/apis/v1"
)

const defaultRefresh = 15 * time.Second

// deadlineRule says whether a new deadline may come before the current one.
type deadlineRule bool

const (
	mayShorten   deadlineRule = true
	onlyLengthen deadlineRule = false
)

func (g *Gateway) get(c *gin.Context, s *sandbox) *apiError {
	return reply(c, http.StatusOK, g.detailOf(c.Request.Context(), s))
}

func (g *Gateway) kill(c *gin.Context, s *sandbox) *apiError {
	s.link.writes.Lock()
	defer s.link.writes.Unlock()
	if g.current(s) == nil {
		return sandboxNotFound(s.id)
	}
	ctx, cancel := writeContext(c.Request.Context())
	defer cancel()
	existed, err := g.deleteObject(ctx, refTo(s.Sandbox))
	if err != nil {
		return storeError(err)
	}
	g.directory.condemn(s)
	if !existed {
		return sandboxNotFound(s.id)
	}
	c.Status(http.StatusNoContent)
	return nil
}

func (g *Gateway) setTimeout(c *gin.Context, s *sandbox) *apiError {
	var request struct {
		Timeout *int64 `json:"timeout"`
	}
	if refusal := readBody(c, &request); refusal != nil {
		return refusal
	}
	if request.Timeout == nil {
		return badRequest("timeout is required, in seconds")
	}
	life, refusal := seconds("timeout", request.Timeout, 0, 0)
	if refusal != nil {
		return refusal
	}
	c.Status(http.StatusNoContent)
	return g.moveDeadline(c.Request.Context(), s, life, mayShorten)
}

func (g *Gateway) refresh(c *gin.Context, s *sandbox) *apiError {
	var request struct {
		Duration *int64 `json:"duration"`
	}
	if refusal := readBody(c, &request); refusal != nil {
		return refusal
	}
	life, refusal := seconds("duration", request.Duration, 0, defaultRefresh)
	if refusal != nil {
		return refusal
	}
	c.Status(http.StatusNoContent)
	return g.moveDeadline(c.Request.Context(), s, life, onlyLengthen)
}

// moveDeadline makes the sandbox end after life from now or, if it is paused, from its resume.
func (g *Gateway) moveDeadline(ctx context.Context, s *sandbox, life time.Duration, rule deadlineRule) *apiError {
	asked := time.Now()
	_, refusal := g.editSpec(ctx, s, func(object *v1.Sandbox) *apiError {
		giveLife(object, asked, life, rule)
		return nil
	})
	return refusal
}

func giveLife(object *v1.Sandbox, from time.Time, life time.Duration, rule deadlineRule) {
	timeout := max((object.TimeUsed(from) + life).Truncate(time.Millisecond), time.Millisecond)
	if before := object.Spec.Lifecycle.Timeout; rule == mayShorten || before != nil && before.Duration < timeout {
		object.Spec.Lifecycle.Timeout = &metav1.Duration{Duration: timeout}
	}
}

// current returns the newest version of a sandbox, or nil if it has died.
func (g *Gateway) current(s *sandbox) *sandbox {
	if known := g.directory.find(s.id); known != nil && known.UID == s.UID {
		return known
	}
	return nil
}

// hasDied is asked when a sandbox stops answering. The cache hears of a deletion before the
// controller does and the directory may hear after, so only the cache is sure to know by then.
func (g *Gateway) hasDied(ctx context.Context, s *sandbox) bool {
	object := &v1.Sandbox{}
	err := g.client.Get(context.WithoutCancel(ctx), client.ObjectKeyFromObject(s.Sandbox), object, client.UnsafeDisableDeepCopy)
	switch {
	case apierrors.IsNotFound(err), err == nil && object.UID != s.UID:
		g.directory.condemn(s)
	case err == nil:
		g.directory.learn(object)
	}
	return g.current(s) == nil
}
