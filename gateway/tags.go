package gateway

import (
	"maps"
	"net/http"
	"slices"

	"github.com/gin-gonic/gin"
)

type tagCount struct {
	Tag   string `json:"tag"`
	Count int    `json:"count"`
}

// listTags counts the running and paused sandboxes that have each tag.
func (g *Gateway) listTags(c *gin.Context, who caller) *apiError {
	counts := map[string]int{}
	for _, s := range g.live(c.Request.Context(), who.namespace) {
		if s.Namespace == who.namespace {
			for _, tag := range withoutRepeats(s.Spec.Tags) {
				counts[tag]++
			}
		}
	}
	tags := make([]tagCount, 0, len(counts))
	for _, tag := range slices.Sorted(maps.Keys(counts)) {
		tags = append(tags, tagCount{tag, counts[tag]})
	}
	return reply(c, http.StatusOK, tags)
}
