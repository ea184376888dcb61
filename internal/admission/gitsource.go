package admission

import (
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"coppice.dev/coppice/internal/gitfetch"
)

// admitGitSource echoes neither the URL nor a Secret's name, where a token may have been put by mistake.
func admitGitSource(path *field.Path, spec, _ map[string]any) field.ErrorList {
	text := func(name string) string { value, _ := spec[name].(string); return value }
	problems := checkWholeSeconds(path.Child("interval"), spec["interval"])
	if _, err := gitfetch.ParseRemote(text("url")); err != nil {
		problems = append(problems, field.Invalid(path.Child("url"), field.OmitValueType{}, err.Error()))
	}
	if ref := spec["ref"]; ref != nil && ref != any(text("ref")) {
		problems = append(problems, invalid(path.Child("ref"), ref, "must be a string: put the value in quotes"))
	} else if err := gitfetch.CheckRef(text("ref")); err != nil {
		problems = append(problems, invalid(path.Child("ref"), ref, err.Error()))
	}
	if _, err := gitfetch.Folder(text("path")); err != nil {
		problems = append(problems, invalid(path.Child("path"), spec["path"], err.Error()))
	}
	for _, name := range []string{"secret", "webhookSecret"} {
		if text(name) != "" && len(validation.IsDNS1123Subdomain(text(name))) > 0 {
			problems = append(problems, field.Invalid(path.Child(name), field.OmitValueType{}, "must be the name of a Secret in this namespace, and not its value"))
		}
	}
	for _, name := range []string{"pruneData", "allowPruneAll"} {
		if spec[name] == true && spec["prune"] != true {
			problems = append(problems, field.Forbidden(path.Child(name), "does nothing without prune: true"))
		}
	}
	return problems
}
