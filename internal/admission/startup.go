package admission

import (
	"encoding/json"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation/field"

	v1 "coppice.dev/coppice/apis/v1"
)

// checkStartup checks the command and the readiness probe in a Sandbox's or a Template's spec.
func checkStartup(path *field.Path, spec map[string]any) field.ErrorList {
	problems := append(checkCommand(path.Child("command"), spec["command"]), checkProbe(path.Child("readinessProbe"), spec["readinessProbe"])...)
	// A sandbox from a snapshot may have that snapshot's command.
	if command, _ := spec["command"].([]any); spec["commandPolicy"] != nil && len(command) == 0 && spec["snapshot"] == nil && len(problems) == 0 {
		problems = append(problems, field.Forbidden(path.Child("commandPolicy"), "needs a command"))
	}
	return problems
}

func checkCommand(path *field.Path, value any) (problems field.ErrorList) {
	words, isList := value.([]any)
	if value != nil && !isList {
		return field.ErrorList{invalid(path, value, "must be a list of a program and its arguments: "+shellAdvice(fmt.Sprint(value)))}
	}
	size := 0
	for i, word := range words {
		text, isText := word.(string)
		size += len(text)
		switch {
		case !isText:
			problems = append(problems, invalid(path.Index(i), word, "must be a string: put the value in quotes"))
		case strings.Contains(text, "\x00"):
			problems = append(problems, field.Invalid(path.Index(i), field.OmitValueType{}, "cannot contain a NUL character"))
		case i == 0 && strings.TrimSpace(text) == "":
			problems = append(problems, invalid(path.Index(i), text, "must name a program"))
		// A path may hold a space, so only a bare name with more after it is surely a whole command line.
		case i == 0 && strings.ContainsAny(strings.Split(text, "/")[0], " \t\n"):
			problems = append(problems, invalid(path.Index(i), text, "must name only the program: give each argument an item of its own, or "+shellAdvice(text)))
		}
	}
	if size > v1.MaxCommandBytes {
		problems = append(problems, field.Invalid(path, field.OmitValueType{},
			fmt.Sprintf("has %d bytes, and the limit is %d: put a long script in a file", size, v1.MaxCommandBytes)))
	}
	return problems
}

func shellAdvice(line string) string {
	if len(line) > 64 {
		line = "..."
	}
	var quoted strings.Builder
	encoder := json.NewEncoder(&quoted)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(line)
	return `write ["sh", "-c", ` + strings.TrimSpace(quoted.String()) + "]"
}

func checkProbe(path *field.Path, value any) field.ErrorList {
	if value == nil {
		return nil
	}
	probe, _ := value.(map[string]any)
	kinds := slices.DeleteFunc([]string{"tcp", "http", "command"}, func(kind string) bool { return probe[kind] == nil })
	if len(kinds) != 1 {
		return field.ErrorList{field.Invalid(path, field.OmitValueType{},
			"needs exactly one of tcp: {port: 5432}, http: {port: 8000, path: /health} and command: [test, -e, /tmp/ready]")}
	}
	problems := checkDuration(path.Child("timeout"), probe["timeout"])
	for _, problem := range problems {
		problem.Detail = strings.Replace(problem.Detail, "for no limit", "for 30s", 1)
	}
	kind := kinds[0]
	if kind == "command" {
		return append(problems, checkCommand(path.Child(kind), probe[kind])...)
	}
	given := child(probe, kind)["port"]
	if port, _ := given.(int64); port < 1 || port > 65535 {
		problems = append(problems, invalid(path.Child(kind, "port"), given, "must be a number from 1 to 65535, without quotes: write "+kind+": {port: 8000}"))
	}
	if page := child(probe, kind)["path"]; page != nil && page != "" {
		text, _ := page.(string)
		if _, err := url.ParseRequestURI(text); err != nil || !strings.HasPrefix(text, "/") || strings.ContainsAny(text, " #") {
			problems = append(problems, invalid(path.Child(kind, "path"), page,
				"must be a path such as /health or /ready?full=1, with no host, and with %20 for a space, %23 for # and %25 for %"))
		}
	}
	return problems
}
