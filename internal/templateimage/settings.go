// Package templateimage makes a template's revision into an ordinary OCI image, and signs
// images. It is not offered to other programs. docs/signing.md lists the labels.
package templateimage

import (
	"maps"
	"slices"
	"strings"

	image "github.com/google/go-containerregistry/pkg/v1"
)

const (
	startLabel     = "dev.coppice.start"
	readyLabel     = "dev.coppice.ready"
	kernelsLabel   = "dev.coppice.kernels"
	isolationLabel = "dev.coppice.isolation"
	resourcePrefix = "dev.coppice.resources."
)

// Settings are what a revision gives its sandboxes besides files.
type Settings struct {
	Env       map[string]string `json:"env,omitempty"`
	User      string            `json:"user,omitempty"`
	Workdir   string            `json:"workdir,omitempty"`
	Start     string            `json:"start,omitempty"`
	Ready     string            `json:"ready,omitempty"`
	Kernels   []string          `json:"kernels,omitempty"`
	Isolation string            `json:"isolation,omitempty"`
	// Resources has the fields of spec.resources, as text.
	Resources map[string]string `json:"resources,omitempty"`
}

func (s Settings) config() image.Config {
	labels := map[string]string{startLabel: s.Start, readyLabel: s.Ready, kernelsLabel: strings.Join(s.Kernels, ","), isolationLabel: s.Isolation}
	for name, value := range s.Resources {
		labels[resourcePrefix+name] = value
	}
	maps.DeleteFunc(labels, func(_, value string) bool { return value == "" })
	config := image.Config{User: s.User, WorkingDir: s.Workdir, Labels: labels}
	for _, name := range slices.Sorted(maps.Keys(s.Env)) {
		config.Env = append(config.Env, name+"="+s.Env[name])
	}
	return config
}

// FromLabels returns the settings that an image's config has no field for. They are unchecked.
func FromLabels(labels map[string]string) Settings {
	s := Settings{Start: labels[startLabel], Ready: labels[readyLabel], Isolation: labels[isolationLabel], Resources: map[string]string{}}
	if kernels := strings.Fields(strings.ReplaceAll(labels[kernelsLabel], ",", " ")); len(kernels) > 0 {
		s.Kernels = kernels
	}
	for label, value := range labels {
		if name, found := strings.CutPrefix(label, resourcePrefix); found {
			s.Resources[name] = value
		}
	}
	return s
}
