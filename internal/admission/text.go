package admission

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation/field"

	v1 "coppice.dev/coppice/apis/v1"
)

// checkText bounds a map of strings.
func checkText(path *field.Path, entries map[string]any, maxEntries, maxBytes int) field.ErrorList {
	if len(entries) > maxEntries {
		return field.ErrorList{field.Invalid(path, field.OmitValueType{}, fmt.Sprintf("has %d entries, and the limit is %d", len(entries), maxEntries))}
	}
	var problems field.ErrorList
	size := 0
	for _, key := range slices.Sorted(maps.Keys(entries)) {
		text, ok := entries[key].(string)
		if !ok {
			problems = append(problems, invalid(path.Key(key), entries[key], "must be a string: put the value in quotes"))
		}
		size += len(key) + len(text)
	}
	if size > maxBytes {
		problems = append(problems, field.Invalid(path, field.OmitValueType{},
			fmt.Sprintf("has %d bytes of keys and values, and the limit is %d: put large data in a file", size, maxBytes)))
	}
	return problems
}

// checkEnv also refuses what a process's environment cannot hold. It never echoes a string value, which may be a secret.
func checkEnv(path *field.Path, env map[string]any) field.ErrorList {
	if problems := checkText(path, env, v1.MaxEnvEntries, v1.MaxEnvBytes); len(problems) > 0 {
		return problems
	}
	var problems field.ErrorList
	for _, name := range slices.Sorted(maps.Keys(env)) {
		switch {
		case name == "":
			problems = append(problems, invalid(path, name, "a variable's name cannot be empty"))
		case strings.ContainsAny(name, "=\x00"):
			problems = append(problems, invalid(path, name, "a variable's name cannot contain '=' or a NUL character"))
		case strings.Contains(env[name].(string), "\x00"):
			problems = append(problems, field.Invalid(path.Key(name), field.OmitValueType{}, "cannot contain a NUL character: encode binary data, as base64 for example"))
		}
	}
	return problems
}
