package admission

import (
	"k8s.io/apimachinery/pkg/util/validation/field"

	"coppice.dev/coppice/internal/secretref"
)

// maxSecrets is the schema's limit.
const maxSecrets = 64

// checkSecrets never echoes a malformed name, which may be a value in the wrong place.
func checkSecrets(path *field.Path, value any, env map[string]any) (problems field.ErrorList) {
	items, _ := value.([]any)
	inEnv := func(variable string) bool { return env[variable] != nil }
	var earlier []string
	for i, item := range items[:min(len(items), maxSecrets)] {
		name, _ := item.(string)
		if err := secretref.CheckVariable(name, earlier, inEnv); err != nil {
			problems = append(problems, field.Invalid(path.Index(i), field.OmitValueType{}, err.Error()))
		} else {
			earlier = append(earlier, name)
		}
	}
	return problems
}
