package gateway

import (
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	v1 "coppice.dev/coppice/apis/v1"
)

const maxLabels = 64

// labels are those that a request asks for, by which a NetworkPolicy can select its sandbox.
// A stock SDK can send only metadata, so each entry of that which can be a label is one.
func (o sandboxOptions) labels() (map[string]string, *apiError) {
	if len(o.Labels) > maxLabels {
		return nil, badRequest("labels has %d entries, and the limit is %d", len(o.Labels), maxLabels)
	}
	labels := map[string]string{}
	// More is refused by admission.
	if len(o.Metadata) <= v1.MaxMetadataEntries {
		for key, value := range o.Metadata {
			if labelProblem(key, value) == "" {
				labels[key] = value
			}
		}
	}
	for _, key := range slices.Sorted(maps.Keys(o.Labels)) {
		if problem := labelProblem(key, o.Labels[key]); problem != "" {
			return nil, badRequest("labels[%.100q]: %s", key, problem)
		}
		labels[key] = o.Labels[key]
	}
	return labels, nil
}

func labelProblem(key, value string) string {
	switch {
	case len(validation.IsQualifiedName(key)) > 0:
		return "a label's name has up to 63 letters, digits, dots, hyphens and underscores, begins and ends with a letter or digit, and may follow a domain and a slash"
	case isUnder(key, v1.GroupVersion.Group), isUnder(key, "k8s.io"), isUnder(key, "kubernetes.io") && !isUnder(key, "app.kubernetes.io"):
		return "labels under coppice.dev/, kubernetes.io/ and k8s.io/ are reserved: choose another name"
	case len(validation.IsValidLabelValue(value)) > 0:
		return "a label's value has up to 63 letters, digits, dots, hyphens and underscores, and begins and ends with a letter or digit"
	}
	return ""
}

func isUnder(key, domain string) bool {
	prefix, _, hasPrefix := strings.Cut(key, "/")
	return hasPrefix && (prefix == domain || strings.HasSuffix(prefix, "."+domain))
}

// heritableLabels leaves out those that say who manages an object. With them a fork would be pruned, or taken for a schedule's run.
func heritableLabels(labels map[string]string) map[string]string {
	kept := map[string]string{}
	for key, value := range labels {
		if !isUnder(key, v1.GroupVersion.Group) && !isUnder(key, "applyset.kubernetes.io") {
			kept[key] = value
		}
	}
	return kept
}

// forkLabels adds to the source's labels and changes none, so that a fork stays under its source's NetworkPolicies.
func (o sandboxOptions) forkLabels(source map[string]string) (map[string]string, *apiError) {
	labels, refusal := o.labels()
	if refusal != nil {
		return nil, refusal
	}
	for key, value := range heritableLabels(source) {
		if asked, isAsked := o.Labels[key]; isAsked && asked != value {
			return nil, badRequest("labels[%q]: a fork keeps its source's labels, and this one is %q there", key, value)
		}
		labels[key] = value
	}
	return labels, nil
}
