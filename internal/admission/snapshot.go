package admission

import (
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation/field"
)

func admitSnapshot(path *field.Path, spec, before map[string]any) field.ErrorList {
	problems := slices.Concat(
		checkDuration(path.Child("coldAfter"), spec["coldAfter"]),
		checkFixed(path, spec, before, "snapshot", "sandbox", "import", "path", "memory", "alias"),
	)
	directory, isDirectory := spec["path"]
	if !isDirectory {
		return problems
	}
	for _, name := range []string{"warm", "memory", "import"} {
		if value := spec[name]; value != nil && value != false && value != int64(0) {
			problems = append(problems, field.Forbidden(path.Child(name), "does not go with path, which makes a snapshot of one directory"))
		}
	}
	return append(problems, checkDirectory(path.Child("path"), directory)...)
}

// checkDirectory checks the path of a folder inside a sandbox.
func checkDirectory(path *field.Path, value any) field.ErrorList {
	if text, _ := value.(string); !strings.HasPrefix(text, "/") || strings.Contains(text, "\x00") {
		return field.ErrorList{invalid(path, value, "must be an absolute path, such as /home/user/project")}
	}
	return nil
}
