package admission

import (
	"encoding/json"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

// A field that a rule leaves out matches all. These checks keep a generated value that came out blank from doing the same.

func checkPolicyBlanks(path *field.Path, spec map[string]any) field.ErrorList {
	egress := child(spec, "egress")
	problems := append(checkSelectorBlanks(path.Child("selector"), child(spec, "selector")), checkMatchBlanks(path.Child("egress"), egress)...)
	if isBlank(egress, "allow") && egress["default"] == nil {
		problems = append(problems, field.Invalid(path.Child("egress", "allow"), field.OmitValueType{}, "is empty, which refuses nothing: set egress.default to Deny or Allow"))
	}
	for _, list := range []string{"allow", "deny"} {
		for i, rule := range entries(egress, list) {
			at := path.Child("egress", list).Index(i)
			problems = append(problems, checkNotBlank(at, rule, "cidr", "cidrs", "domain", "domains", "sandboxes", "ports", "protocol")...)
			problems = append(problems, checkSelectorBlanks(at.Child("sandboxes"), child(rule, "sandboxes"))...)
		}
	}
	return problems
}

// checkAppliedBlanks reads the manifest that kubectl apply records, since it drops blank fields from the object that it sends.
func checkAppliedBlanks(object, old *unstructured.Unstructured) field.ErrorList {
	applied := func(object *unstructured.Unstructured) string {
		return object.GetAnnotations()[corev1.LastAppliedConfigAnnotation]
	}
	var manifest map[string]any
	text := applied(object)
	if !strings.Contains(text, "null") || old != nil && text == applied(old) || json.Unmarshal([]byte(text), &manifest) != nil {
		return nil
	}
	problems := checkPolicyBlanks(field.NewPath("spec"), child(manifest, "spec"))
	return problems[:min(len(problems), maxProblems)]
}

func checkSelectorBlanks(path *field.Path, selector map[string]any) field.ErrorList {
	labels, written := selector["matchLabels"]
	if written && labels == nil && selector["matchExpressions"] == nil {
		return field.ErrorList{field.Invalid(path.Child("matchLabels"), field.OmitValueType{}, "is empty: write {} to select all")}
	}
	return nil
}

func checkMatchBlanks(path *field.Path, parent map[string]any) (problems field.ErrorList) {
	for i, rule := range entries(parent, "http") {
		for _, list := range []string{"allow", "deny"} {
			for j, match := range entries(rule, list) {
				problems = append(problems, checkNotBlank(path.Child("http").Index(i).Child(list).Index(j), match, "methods", "pathPrefix")...)
			}
		}
	}
	return problems
}

func checkNotBlank(path *field.Path, rule map[string]any, names ...string) (problems field.ErrorList) {
	for _, name := range names {
		if isBlank(rule, name) {
			problems = append(problems, field.Invalid(path.Child(name), field.OmitValueType{}, "is empty: leave the field out to match all, or the rule to match nothing"))
		}
	}
	return problems
}

func isBlank(parent map[string]any, name string) bool {
	value, written := parent[name]
	list, isList := value.([]any)
	return written && value == nil || value == "" || isList && len(list) == 0
}
