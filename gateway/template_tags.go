package gateway

import (
	"cmp"
	"context"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/gin-gonic/gin"
	"github.com/google/uuid"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "coppice.dev/coppice/apis/v1"
)

// maxTagsInRequest is as many entries as spec.tags holds.
const maxTagsInRequest = 128

var tagPattern = regexp.MustCompile(`^[a-z0-9_][a-z0-9._-]{0,62}$`)

// parseTags ignores case, outer blanks and repeats, as E2B does.
func parseTags(given []string) ([]string, *apiError) {
	if len(given) == 0 || len(given) > maxTagsInRequest {
		return nil, badRequest("tags must have from 1 to %d entries", maxTagsInRequest)
	}
	tags := make([]string, len(given))
	for i, text := range given {
		if tags[i] = strings.ToLower(strings.TrimSpace(text)); !tagPattern.MatchString(tags[i]) {
			return nil, badRequest("a tag is up to 63 letters, digits, dots, hyphens and underscores, and starts with neither a dot nor a hyphen: not %.100q", text)
		}
		if strings.Contains(tags[i], "-") && uuid.Validate(tags[i]) == nil {
			return nil, badRequest("the tag %s would be taken for a build's id: choose one that is not a UUID", tags[i])
		}
	}
	return withoutRepeats(tags), nil
}

func listTemplateTags(c *gin.Context, _ caller, template *v1.Template) *apiError {
	type tagInfo struct {
		Tag       string    `json:"tag"`
		BuildID   string    `json:"buildID"`
		CreatedAt time.Time `json:"createdAt"`
	}
	names := []string{v1.DefaultTag}
	for _, revision := range template.Status.Revisions {
		names = append(names, revision.Tags...)
	}
	slices.Sort(names)
	tags := []tagInfo{}
	for _, name := range slices.Compact(names) {
		if revision := revisionCalled(template, name); revision != nil {
			tags = append(tags, tagInfo{name, buildBehind(template, name), revision.CreatedAt.UTC()})
		}
	}
	return reply(c, http.StatusOK, tags)
}

func (g *Gateway) assignTags(c *gin.Context, who caller) *apiError {
	var request struct {
		Target string   `json:"target"`
		Tags   []string `json:"tags"`
	}
	if refusal := readBody(c, &request); refusal != nil {
		return refusal
	}
	names, refusal := parseTags(request.Tags)
	if refusal != nil {
		return refusal
	}
	ref := parseTemplateRef(who, request.Target)
	ref.tag = cmp.Or(ref.tag, v1.DefaultTag)
	var id, digest string
	refusal = g.changeTags(c.Request.Context(), who, ref, func(template *v1.Template) *apiError {
		revision := revisionCalled(template, ref.tag)
		if revision == nil {
			return tagNotFound(ref)
		}
		id, digest = buildBehind(template, ref.tag), revision.Digest
		build := id
		if !slices.Contains(revision.Builds, id) {
			build = digest
		}
		template.Spec.Tags = withTags(withoutTags(template.Spec.Tags, names...), build, names)
		if slices.Contains(names, v1.DefaultTag) && template.Spec.Revision != "" {
			// A rollback goes before the tag.
			template.Spec.Revision = digest
		}
		return nil
	}, func(template *v1.Template) bool {
		return !slices.Contains(names, v1.DefaultTag) || template.Status.Revision == digest
	})
	if refusal != nil {
		return refusal
	}
	return reply(c, http.StatusCreated, gin.H{"buildID": id, "tags": names})
}

func (g *Gateway) removeTags(c *gin.Context, who caller) *apiError {
	var request struct {
		Name string   `json:"name"`
		Tags []string `json:"tags"`
	}
	if refusal := readBody(c, &request); refusal != nil {
		return refusal
	}
	ref := parseTemplateRef(who, request.Name)
	names, refusal := parseTags(request.Tags)
	switch {
	case refusal != nil:
		return refusal
	case ref.tag != "":
		return badRequest("name takes no tag here: put %.100q in tags", ref.tag)
	case slices.Contains(names, v1.DefaultTag):
		return badRequest("the tag default cannot be removed: assign it to another build")
	}
	c.Status(http.StatusNoContent)
	return g.changeTags(c.Request.Context(), who, ref, func(template *v1.Template) *apiError {
		template.Spec.Tags = withoutTags(template.Spec.Tags, names...)
		return nil
	}, func(*v1.Template) bool { return true })
}

// changeTags returns once status has observed the edit and inForce holds, so that the next create goes by the new tags.
func (g *Gateway) changeTags(ctx context.Context, who caller, ref templateRef, edit templateEdit, inForce func(*v1.Template) bool) *apiError {
	if !ref.isPossible() {
		return templateNotFound(ref.alias)
	}
	written, refusal := g.editTemplate(ctx, who, ref, func(template *v1.Template) *apiError {
		if template.UID == "" || template.DeletionTimestamp != nil {
			return templateNotFound(ref.alias)
		}
		return edit(template)
	})
	if refusal != nil {
		return refusal
	}
	latest := written
	if g.awaitTemplate(ctx, client.ObjectKeyFromObject(written), g.createWait, func(cached *v1.Template) bool {
		if cached == nil {
			return true
		}
		latest = cached
		observed := cached.Status.ObservedGeneration
		return observed > written.Generation || observed == written.Generation && inForce(cached)
	}) {
		return nil
	}
	return tooSlow("template", "take its new tags", g.createWait, latest.Status.Conditions)
}
