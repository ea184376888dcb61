package oci

import (
	"cmp"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
)

// Platform is what sandboxes run, as GOOS and GOARCH spell it.
type Platform struct{ OS, Architecture string }

func (p Platform) String() string { return p.OS + "/" + p.Architecture }

var architectureAliases = map[string]string{"x86_64": "amd64", "x86-64": "amd64", "aarch64": "arm64"}

func platformOf(system, architecture string) Platform {
	architecture = strings.ToLower(architecture)
	return Platform{strings.ToLower(system), cmp.Or(architectureAliases[architecture], architecture)}
}

// takes counts what is not stated as a match.
func (p Platform) takes(offered Platform) bool {
	return cmp.Or(offered.OS, p.OS) == p.OS && cmp.Or(offered.Architecture, p.Architecture) == p.Architecture
}

// byVariant sorts first what every processor of its kind can run.
func byVariant(a, b v1.Descriptor) int {
	var none v1.Platform
	return cmp.Compare(cmp.Or(a.Platform, &none).Variant, cmp.Or(b.Platform, &none).Variant)
}

// refuseAll explains why none of these will do.
func (p Platform) refuseAll(offered []Platform) error {
	var names []string
	for _, other := range offered {
		if other.OS != "unknown" {
			names = append(names, other.String())
		}
	}
	slices.Sort(names)
	listed := brief(strings.Join(slices.Compact(names), ", "))
	switch {
	case len(names) == 0:
		return refuse(Invalid, "the source holds no image: check the reference")
	case p.OS == "freebsd" && slices.ContainsFunc(offered, Platform{"linux", p.Architecture}.takes):
		return refuse(Foreign, "the source is for %s, and Linux's programs do not run in a jail: set `isolation: VM`, or use an image for %s", listed, p)
	}
	return refuse(Foreign, "the source is for %s, and sandboxes here run %s: use an image for that", listed, p)
}
