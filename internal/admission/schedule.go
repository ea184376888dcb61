package admission

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	v1 "coppice.dev/coppice/apis/v1"
	"coppice.dev/coppice/internal/timetable"
)

func admitSchedule(path *field.Path, spec, _ map[string]any) field.ErrorList {
	problems := slices.Concat(
		checkTimes(path, spec),
		checkWholeSeconds(path.Child("every"), spec["every"]),
		checkWholeSeconds(path.Child("startingDeadline"), spec["startingDeadline"]),
		checkRunLabels(path.Child("sandboxLabels"), child(spec, "sandboxLabels")),
		checkRun(path.Child("sandbox"), child(spec, "sandbox"), spec["keepSandboxes"]),
	)
	if most, _ := spec["maxRuns"].(int64); spec["maxRuns"] != nil && most < 1 {
		problems = append(problems, invalid(path.Child("maxRuns"), spec["maxRuns"], "must be a number of at least 1, without quotes: leave it out for no limit"))
	}
	return problems
}

func checkTimes(path *field.Path, spec map[string]any) (problems field.ErrorList) {
	if name := spec["timeZone"]; name != nil {
		if _, err := timetable.Zone(fmt.Sprint(name)); err != nil {
			problems = append(problems, invalid(path.Child("timeZone"), name, err.Error()))
		}
	}
	switch line, every := spec["cron"], spec["every"]; {
	case line == nil && every == nil:
		problems = append(problems, field.Required(path.Child("cron"), `say when to run, with cron: "0 3 * * *" or every: 30m`))
	case line != nil && every != nil:
		problems = append(problems, field.Forbidden(path.Child("every"), "a schedule follows a cron line or an interval: remove one"))
	case line != nil:
		if _, err := timetable.ParseCron(fmt.Sprint(line), time.UTC); err != nil {
			problems = append(problems, invalid(path.Child("cron"), line, err.Error()))
		}
	}
	return problems
}

func checkWholeSeconds(path *field.Path, value any) field.ErrorList {
	if duration, err := time.ParseDuration(fmt.Sprint(value)); err == nil && (duration < time.Second || duration%time.Second != 0) {
		return field.ErrorList{invalid(path, value, "must be a whole number of seconds, and at least 1s")}
	}
	return checkDuration(path, value)
}

func checkRunLabels(path *field.Path, entries map[string]any) (problems field.ErrorList) {
	for _, key := range slices.Sorted(maps.Keys(entries)) {
		switch text, isText := entries[key].(string); {
		case !isText:
			problems = append(problems, invalid(path.Key(key), entries[key], "must be a string: put the value in quotes"))
		case strings.HasPrefix(key, v1.GroupVersion.Group+"/"):
			problems = append(problems, invalid(path, key, "labels under coppice.dev/ are Coppice's own: choose another name"))
		default:
			problems = append(problems, metavalidation.ValidateLabels(map[string]string{key: text}, path)...)
		}
	}
	return problems
}

// checkRun refuses what would keep a run from ever ending, or have no effect on one.
func checkRun(path *field.Path, sandbox map[string]any, keep any) field.ErrorList {
	if sandbox == nil {
		return field.ErrorList{field.Required(path, "say what to run, such as sandbox: {template: base, command: [python3, report.py]}")}
	}
	problems := checkSandbox(path, sandbox)
	for _, name := range []string{"paused", "pause", "resumes", "restore"} {
		if value := sandbox[name]; value != nil && value != false {
			problems = append(problems, field.Forbidden(path.Child(name), "does not apply to a new sandbox: to hold runs back, set spec.suspend"))
		}
	}
	if sandbox["commandPolicy"] == string(v1.CommandEachStart) {
		problems = append(problems, field.Forbidden(path.Child("commandPolicy"), "a run's command runs once: leave it out"))
	}
	if child(sandbox, "lifecycle")["onTimeout"] == string(v1.TimeoutPause) && (keep == nil || keep == string(v1.KeepNone)) {
		problems = append(problems, field.Forbidden(path.Child("lifecycle", "onTimeout"),
			"a timeout ends the run, whose sandbox is then deleted: to keep it paused, set keepSandboxes to Failed or All"))
	}
	return problems
}
