package dockerfile

import (
	"errors"
	"maps"
	"slices"
	"strings"

	"al.essio.dev/pkg/shellescape"
	"github.com/moby/buildkit/frontend/dockerfile/parser"

	v1 "coppice.dev/coppice/apis/v1"
)

// onlyInherited are the variables that bash takes from its environment, and lets no script set.
var onlyInherited = []string{"UID", "EUID", "GROUPS"}

// A command is text for the login shell, or else a program and its arguments.
type command struct {
	text string
	argv []string
	// isShellForm outlasts the turning of text into the arguments of a SHELL.
	isShellForm bool
}

func (t *translator) commandOf(words []string, isJSON bool) *command {
	if isJSON {
		return &command{argv: words}
	}
	text := strings.Join(words, " ")
	if t.shell != nil {
		return &command{argv: append(slices.Clone(t.shell), text), isShellForm: true}
	}
	return &command{text: text, isShellForm: true}
}

func (c *command) script() string {
	if len(c.argv) == 0 {
		return c.text
	}
	return "exec " + shellescape.QuoteCommand(c.argv)
}

func (t *translator) setShell(node *parser.Node) error {
	if t.shell = wordsOf(node); !node.Attributes["json"] || t.shell == nil {
		return errors.New(`give a JSON array, such as ["/bin/bash", "-c"]`)
	}
	return nil
}

func (t *translator) run(node *parser.Node) error {
	script := t.commandOf(wordsOf(node), node.Attributes["json"]).script()
	if len(node.Heredocs) > 0 {
		script = t.scriptWithHeredocs(node.Next.Value, node.Heredocs)
	}
	if strings.TrimSpace(script) == "" {
		return errors.New("the command is empty")
	}
	// Build arguments reach commands, but not sandboxes. A variable of ENV hides one.
	var exports string
	var inherited []string
	for _, name := range slices.Sorted(maps.Keys(t.args)) {
		switch _, hidden := t.envs[name]; {
		case hidden || t.args[name] == nil:
		case slices.Contains(onlyInherited, name):
			inherited = append(inherited, name+"="+*t.args[name])
		default:
			exports += "export " + name + "=" + shellescape.Quote(*t.args[name]) + "; "
		}
	}
	if len(inherited) > 0 {
		script = "exec env " + shellescape.QuoteCommand(inherited) + ` "${BASH:-sh}" -c ` + shellescape.Quote(script)
	}
	return t.add(v1.TemplateStep{Run: exports + script})
}

func (t *translator) scriptWithHeredocs(line string, heredocs []parser.Heredoc) string {
	if !isHeredoc(line) || len(heredocs) > 1 {
		for _, heredoc := range heredocs {
			line += "\n" + heredoc.Content + heredoc.Name
		}
		return t.commandOf([]string{line}, false).script()
	}
	text := contentOf(heredocs[0])
	if !strings.HasPrefix(text, "#!") {
		return t.commandOf([]string{text}, false).script()
	}
	return `program=$(mktemp) && trap 'rm -f "$program"' EXIT && printf %s ` + shellescape.Quote(text) + ` >"$program" && chmod +x "$program" && "$program"`
}

func isHeredoc(word string) bool { return parser.MustParseHeredoc(word) != nil }

func contentOf(heredoc parser.Heredoc) string {
	if heredoc.Chomp {
		return parser.ChompHeredocContent(heredoc.Content)
	}
	return heredoc.Content
}

func (t *translator) setStart(node *parser.Node) error {
	if c := t.commandOf(wordsOf(node), node.Attributes["json"]); strings.EqualFold(node.Value, "CMD") {
		t.cmd = c
	} else {
		t.entrypoint = c
	}
	return nil
}

// startCommand joins ENTRYPOINT and CMD as Docker does.
func (t *translator) startCommand() string {
	var joined command
	if t.entrypoint != nil {
		joined = *t.entrypoint
	}
	switch {
	case t.cmd == nil || joined.isShellForm:
	case len(joined.argv) == 0:
		joined = *t.cmd
	case t.cmd.text != "":
		joined.argv = append(joined.argv, "/bin/sh", "-c", t.cmd.text)
	default:
		joined.argv = append(joined.argv, t.cmd.argv...)
	}
	if joined.script() == "" && (t.cmd != nil || t.entrypoint != nil) {
		return "true" // An empty start would leave the source's in force.
	}
	return joined.script()
}

func (t *translator) healthcheck(node *parser.Node) error {
	words := wordsOf(node)
	if len(words) == 1 && strings.EqualFold(words[0], "NONE") {
		t.Ready = ""
		return nil
	}
	if len(words) < 2 || !strings.EqualFold(words[0], "CMD") {
		return errors.New("give CMD and a command, or NONE")
	}
	if len(node.Flags) > 0 {
		t.note("HEALTHCHECK's options have no effect: the command is tried until it first succeeds, as each sandbox starts")
	}
	t.Ready = t.commandOf(words[1:], node.Attributes["json"]).script()
	return nil
}
