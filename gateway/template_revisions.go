package gateway

import (
	"slices"

	"github.com/google/uuid"

	v1 "coppice.dev/coppice/apis/v1"
)

// standInBuildID is for a revision that no build gave, such as base's. SDKs require a UUID.
func standInBuildID(digest string) string {
	return uuid.NewSHA1(uuid.NameSpaceOID, []byte(digest)).String()
}

// revisionCalled finds a revision by tag, build id or digest. It is nil if status lists none.
func revisionCalled(template *v1.Template, name string) *v1.TemplateRevision {
	if name == v1.DefaultTag {
		name = template.Status.Revision
	}
	for i := range template.Status.Revisions {
		revision := &template.Status.Revisions[i]
		if name == revision.Digest || slices.Contains(revision.Tags, name) || slices.Contains(revision.Builds, name) || name == standInBuildID(revision.Digest) {
			return revision
		}
	}
	return nil
}

// buildBehind is the id of the build that a tag, build id or digest means, or empty.
func buildBehind(template *v1.Template, name string) string {
	revision := revisionCalled(template, name)
	switch {
	case revision == nil:
		return ""
	case slices.Contains(revision.Builds, name):
		return name
	}
	// Several builds may have given the revision.
	for _, tag := range slices.Backward(template.Spec.Tags) {
		if tag.Name == name && slices.Contains(revision.Builds, tag.Build) {
			return tag.Build
		}
	}
	if len(revision.Builds) > 0 {
		return revision.Builds[0]
	}
	return standInBuildID(revision.Digest)
}

// tagsWithBuild is spec.tags for a new build. Each tag keeps its earlier build until this one succeeds.
func tagsWithBuild(template *v1.Template, id string, names []string) []v1.TemplateTag {
	var tags []v1.TemplateTag
	settled := map[string]bool{}
	for _, tag := range slices.Backward(template.Spec.Tags) {
		succeeded := revisionCalled(template, tag.Build) != nil
		// The latest build may have succeeded since status was written.
		if !settled[tag.Name] && (succeeded || tag.Build == template.Spec.BuildID) {
			tags, settled[tag.Name] = append(tags, tag), succeeded
		}
	}
	slices.Reverse(tags)
	// Without an entry, or under a rollback, the default would move to a build that was not meant for it.
	if served := template.Status.Revision; served != "" && !slices.Contains(names, v1.DefaultTag) {
		pin := v1.TemplateTag{Name: v1.DefaultTag, Build: served}
		if template.Spec.Revision != "" {
			tags = append(withoutTags(tags, v1.DefaultTag), pin)
		} else if !settled[v1.DefaultTag] {
			tags = slices.Insert(tags, 0, pin)
		}
	}
	return withTags(tags, id, names)
}

func withTags(tags []v1.TemplateTag, build string, names []string) []v1.TemplateTag {
	for _, name := range names {
		tags = append(tags, v1.TemplateTag{Name: name, Build: build})
	}
	return tags
}

func withoutTags(tags []v1.TemplateTag, names ...string) []v1.TemplateTag {
	return slices.DeleteFunc(tags, func(tag v1.TemplateTag) bool { return slices.Contains(names, tag.Name) })
}
