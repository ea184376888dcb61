// Package dockerfile turns a Dockerfile into a template's steps. It is not offered to other programs.
package dockerfile

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/moby/buildkit/frontend/dockerfile/parser"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	v1 "coppice.dev/coppice/apis/v1"
	"coppice.dev/coppice/internal/copyfiles"
)

const (
	maxFileBytes = 1 << 20
	// These are the limits of a Template.
	maxSteps, maxTextBytes = 256, 64 << 10
)

// Input is a Dockerfile and what it may use.
type Input struct {
	// Name is the file's, for messages.
	Name string
	Text io.Reader
	// Files is the build's context, and Folder the same with its ignore file.
	Files  fs.FS
	Folder *copyfiles.Folder
	Args   map[string]string
}

// A Recipe is a Dockerfile in a template's terms.
type Recipe struct {
	// From is a template or an image, as written.
	From  string
	Steps []v1.TemplateStep
	// Lines has the line that each step came from.
	Lines        []int
	Start, Ready string
	Uploads      []*copyfiles.Upload
	// Notes name what is allowed but has no effect.
	Notes []string
}

type translator struct {
	Input
	Recipe
	ctx context.Context
	variables
	line int

	// shell is nil until a SHELL replaces the login shell.
	shell           []string
	entrypoint, cmd *command
}

// Translate reads a Dockerfile and packs what it copies. An error names the line.
func Translate(ctx context.Context, input Input) (*Recipe, error) {
	t := &translator{Input: input, ctx: ctx}
	if err := t.translate(); err != nil {
		return nil, fmt.Errorf("%s: %w", t.position(), err)
	}
	return &t.Recipe, nil
}

func (t *translator) position() string {
	if t.line == 0 {
		return t.Name
	}
	return fmt.Sprint(t.Name, ":", t.line)
}

func (t *translator) translate() error {
	parsed, err := t.parse()
	if err != nil {
		return err
	}
	t.variables = newVariables(parsed.EscapeToken)
	for _, node := range parsed.AST.Children {
		t.line = node.StartLine
		name, text := strings.ToUpper(node.Value), node.Original
		for _, heredoc := range node.Heredocs {
			text += heredoc.Content
		}
		if !utf8.ValidString(text) {
			return errors.New("the text is not UTF-8: save the file as that")
		}
		if err := t.instruction(name, node); err != nil {
			return fmt.Errorf("%.40s: %w", name, err)
		}
		if len(t.Steps) > maxSteps {
			return fmt.Errorf("a template has at most %d steps: join some", maxSteps)
		}
	}
	if t.line = 0; t.From == "" {
		return errors.New("there is no FROM: begin with one, such as FROM base")
	}
	for _, name := range slices.Sorted(maps.Keys(t.Args)) {
		if !t.declared[name] {
			return fmt.Errorf("there is no ARG %s to take the build argument of that name", name)
		}
	}
	t.Start = t.startCommand()
	return nil
}

func (t *translator) parse() (*parser.Result, error) {
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(t.Text, unicode.BOMOverride(transform.Nop)), maxFileBytes+1))
	if err != nil {
		return nil, err
	} else if len(text) > maxFileBytes {
		return nil, fmt.Errorf("it is larger than %d MiB", maxFileBytes>>20)
	}
	// The parser would leave carriage returns in heredocs, where they break scripts.
	text = bytes.ReplaceAll(text, []byte("\r\n"), []byte("\n"))
	if at := bytes.IndexAny(text, "\x00\r"); at >= 0 {
		t.line = 1 + bytes.Count(text[:at], []byte("\n"))
		return nil, errors.New("there is a NUL byte or a lone carriage return: save the file as UTF-8, with LF or CRLF line ends")
	}
	if syntax, _, where, found := parser.DetectSyntax(text); found && !strings.HasPrefix(strings.TrimPrefix(syntax, "docker.io/"), "docker/dockerfile") {
		t.line = where[0].Start.Line
		return nil, fmt.Errorf("the syntax %.100q is not supported: only docker/dockerfile is", syntax)
	}
	parsed, err := parser.Parse(bytes.NewReader(text))
	if located, ok := errors.AsType[*parser.LocationError](err); ok && len(located.Locations) > 0 && len(located.Locations[0]) > 0 {
		t.line = located.Locations[0][0].Start.Line
	}
	if err != nil && err.Error() == "unterminated heredoc" {
		err = fmt.Errorf("%w: end it with a line that has only its name, and no blanks", err)
	}
	return parsed, err
}

var (
	refusals = map[string]string{
		"ONBUILD":    "not supported: put the instruction in the Dockerfiles that build on this template",
		"STOPSIGNAL": "not supported, since a sandbox's processes are killed when it ends: remove it",
		"VOLUME":     "not supported: remove it, and mount a Volume in the sandbox",
	}
	descriptions = map[string]string{
		"EXPOSE":     "every port of a sandbox can be reached through the gateway",
		"LABEL":      "a template keeps no image labels",
		"MAINTAINER": "a template keeps no image labels",
	}
	knownFlags = map[string][]string{
		"COPY":        {"--chown", "--chmod", "--link"},
		"ADD":         {"--chown", "--chmod", "--link"},
		"HEALTHCHECK": {"--interval", "--timeout", "--retries", "--start-period", "--start-interval"},
	}
	flagAdvice = map[string]string{
		"--from":     "a build has one stage; build those files beforehand, and copy them from the context",
		"--platform": "a template is built for its host's platform, so remove it",
	}
)

func (t *translator) instruction(name string, node *parser.Node) error {
	handle := map[string]func(*parser.Node) error{
		"FROM": t.from, "ARG": t.arg, "ENV": t.env, "USER": t.user, "WORKDIR": t.workdir, "COPY": t.copy, "ADD": t.copy,
		"RUN": t.run, "SHELL": t.setShell, "CMD": t.setStart, "ENTRYPOINT": t.setStart, "HEALTHCHECK": t.healthcheck,
	}[name]
	switch {
	case refusals[name] != "":
		return errors.New(refusals[name])
	case descriptions[name] != "":
		t.note(name + " has no effect: " + descriptions[name])
		return nil
	case handle == nil:
		return errors.New(`there is no such instruction: check its spelling, and that the line before ends with \ if this one continues it`)
	case t.From == "" && name != "FROM" && name != "ARG":
		return errors.New("only ARG may come before FROM")
	case node.Next == nil && !node.Attributes["json"]:
		return errors.New("it needs an argument")
	}
	for _, flag := range node.Flags {
		if flag, _, _ = strings.Cut(flag, "="); !slices.Contains(knownFlags[name], flag) {
			return fmt.Errorf("%.40s is not supported: %s", flag, cmp.Or(flagAdvice[flag], "remove it"))
		}
	}
	return handle(node)
}

func (t *translator) note(text string) { t.Notes = append(t.Notes, t.position()+": "+text) }

func (t *translator) add(step v1.TemplateStep) error {
	if len(step.Run) > maxTextBytes || step.Copy != nil && step.Copy.Content != nil && len(*step.Copy.Content) > maxTextBytes {
		return fmt.Errorf("the text is longer than %d KiB: put it in a file, and copy that", maxTextBytes>>10)
	}
	t.Steps, t.Lines = append(t.Steps, step), append(t.Lines, t.line)
	return nil
}

func wordsOf(node *parser.Node) (words []string) {
	for node = node.Next; node != nil; node = node.Next {
		words = append(words, node.Value)
	}
	return words
}

func (t *translator) from(node *parser.Node) (err error) {
	words := wordsOf(node)
	if t.From != "" {
		return errors.New("several stages are not supported: build the earlier ones beforehand, and copy their files from the context")
	}
	if len(words) != 1 && (len(words) != 3 || !strings.EqualFold(words[1], "AS")) {
		return errors.New("give one template or image")
	}
	if t.From, err = t.expandNonEmpty(words[0]); err != nil {
		return err
	}
	if t.From == "scratch" {
		return errors.New("scratch is not supported: declare a Template whose source is an archive, and name that")
	}
	t.enterStage()
	// Docker begins as root, in the source's workdir or else in /.
	return errors.Join(t.add(v1.TemplateStep{User: "root"}), t.add(v1.TemplateStep{Workdir: "."}))
}

func (t *translator) user(node *parser.Node) error {
	user, err := t.expandNonEmpty(node.Next.Value)
	return cmp.Or(err, t.add(v1.TemplateStep{User: user}))
}

func (t *translator) workdir(node *parser.Node) error {
	dir, err := t.expandNonEmpty(node.Next.Value)
	return cmp.Or(err, t.add(v1.TemplateStep{Workdir: dir}))
}
