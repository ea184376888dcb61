package guest

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"path/filepath"
	"regexp"
	"strings"

	"coppice.dev/coppice/internal/agentapi"
)

func (a *agent) runStep(w http.ResponseWriter, r *http.Request) error {
	var step agentapi.Step
	decoder := json.NewDecoder(io.LimitReader(r.Body, maxMessageBytes))
	if err := decoder.Decode(&step); err != nil {
		return invalid("reading the step: %w", err)
	}
	if err := errors.Join(checkEnv(step.Config.Env), checkEnv(step.Env)); err != nil {
		return err
	}
	w.Header().Set("Content-Type", "application/x-ndjson")
	send := func(event agentapi.StepEvent) {
		// A host that has left ends the request's context, and so the step.
		_ = json.NewEncoder(w).Encode(event)
		_ = http.NewResponseController(w).Flush()
	}

	var err error
	if step.Copy != nil {
		rest := bufio.NewReaderSize(io.MultiReader(decoder.Buffered(), r.Body), transferBufferBytes)
		if next, _ := rest.Peek(1); bytes.Equal(next, []byte{'\n'}) {
			_, _ = rest.Discard(1)
		}
		err = copyFiles(step.Config, *step.Copy, rest)
	}
	// A sender that was cut off would report that, and not the reason.
	_, _ = io.Copy(io.Discard, r.Body)
	if step.Copy == nil {
		err = a.carryOut(r.Context(), &step, func(output []byte) { send(agentapi.StepEvent{Output: output}) })
	}
	if err != nil {
		send(agentapi.StepEvent{Error: messageOf(err)})
	} else {
		a.afterStep()
		send(agentapi.StepEvent{Config: &step.Config})
	}
	return nil
}

// carryOut does a step that has no files, and leaves its result in step.Config.
func (a *agent) carryOut(ctx context.Context, step *agentapi.Step, show func([]byte)) (err error) {
	config := &step.Config
	switch {
	case step.Run != "":
		err = a.runScript(ctx, script{config: *config, user: step.User, text: step.Run}, show)
		// A shell gives the second for a child that met the first.
		if err != nil && (err.Error() == "signal: killed" || err.Error() == "exit status 137") {
			err = fmt.Errorf("%w (if it ran out of memory, raise the template's resources.memory)", err)
		}
		return err
	case len(step.Env) > 0:
		return addEnv(config, step.Env)
	case step.Workdir != "":
		return enterWorkdir(config, step.Workdir)
	case step.User != "":
		config.User, err = a.ensureUser(ctx, step.User, show)
		return err
	}
	return invalid("the step is empty: give it one of run, copy, env, workdir and user")
}

// templateCaller is a caller under a template's config. It has none of a
// sandbox's secrets, so that a cold instance behaves as a warm one does.
func templateCaller(config agentapi.Config, user string) (*caller, error) {
	var own settings
	config.User = cmp.Or(user, config.User)
	own.config.Store(&config)
	who, err := own.callerNamed("")
	if err != nil {
		return nil, invalid("%s; a step that has only user makes one that is missing", messageOf(err))
	}
	return who, nil
}

var variableUse = regexp.MustCompile(`\\\$|\$[A-Za-z_]\w*|\$\{[A-Za-z_]\w*\}`)

func addEnv(config *agentapi.Config, added map[string]string) error {
	before := map[string]string{"PATH": defaultPath}
	// An image may get its user in a later step.
	if who, err := templateCaller(*config, ""); err == nil {
		before = who.environment()
	}
	maps.Copy(before, config.Env)
	after := map[string]string{}
	maps.Copy(after, config.Env)
	room := maxTemplateEnvBytes
	for name, value := range added {
		after[name] = variableUse.ReplaceAllStringFunc(value, func(use string) string {
			if use == `\$` {
				return "$"
			}
			known := before[strings.Trim(use, "${}")]
			if room -= len(known); room < 0 {
				return ""
			}
			return known
		})
	}
	size := 0
	for name, value := range after {
		size += len(name) + len(value)
	}
	if room < 0 || size > maxTemplateEnvBytes {
		return invalid("a template's variables are limited to %d KiB in all: put long text in a file", maxTemplateEnvBytes>>10)
	}
	config.Env = after
	return nil
}

func enterWorkdir(config *agentapi.Config, dir string) error {
	who, err := templateCaller(*config, "")
	if err != nil {
		return err
	}
	// With no workdir yet, Docker and E2B both start from the root.
	if config.Workdir, err = who.resolveBeneath(cmp.Or(config.Workdir, "/"), dir); err != nil {
		return err
	}
	return fileFailure(makeDirs(config.Workdir, who.account))
}

// resolveBeneath is resolve with relative paths that start at dir.
func (c *caller) resolveBeneath(dir, path string) (string, error) {
	if !filepath.IsAbs(path) && path != "~" && !strings.HasPrefix(path, "~/") {
		path = cmp.Or(dir, "~") + "/" + path
	}
	return c.resolve(path)
}
