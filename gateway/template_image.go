package gateway

import (
	"io"
	"strings"

	"github.com/gin-gonic/gin"

	v1 "coppice.dev/coppice/apis/v1"
)

// exportTemplate sends a revision to `coppice template push`, so that no key or credential has to come here.
func (g *Gateway) exportTemplate(c *gin.Context, who caller) *apiError {
	ctx, ref := c.Request.Context(), parseTemplateRef(who, c.Param("reference"))
	if !ref.isPossible() {
		return templateNotFound(ref.alias)
	}
	template, err := visibleTemplate(ctx, g.reader, who, ref.name)
	if err != nil {
		return storeError(err)
	}
	if template == nil {
		return templateNotFound(ref.alias)
	}
	return sendExport(c, func(to io.Writer) error {
		return g.host.ExportTemplate(ctx, string(template.UID), revisionMeant(template, ref), to)
	})
}

// revisionMeant also takes the start of a digest, which is what `coppice template revisions` prints.
func revisionMeant(template *v1.Template, ref templateRef) string {
	const shortest = 6
	if found, fits := ref.within(template); fits {
		return found.revision
	}
	var digests []string
	start := strings.TrimPrefix(ref.tag, "sha256:")
	for _, revision := range template.Status.Revisions {
		if len(start) >= shortest && strings.HasPrefix(revision.Digest, "sha256:"+start) {
			digests = append(digests, revision.Digest)
		}
	}
	if len(digests) != 1 {
		return ref.tag
	}
	return digests[0]
}
