package dockerfile_test

import (
	"fmt"
	"os/exec"
	"reflect"
	"strings"
	"testing"
	"testing/fstest"

	"coppice.dev/coppice/internal/copyfiles"
	"coppice.dev/coppice/internal/dockerfile"
)

var files = fstest.MapFS{"a.txt": {}, "b c.txt": {}, "app-1.jar": {}, "src/x": {}, "bundle": {Data: []byte("\x1f\x8b")}}

func translate(t *testing.T, text string, args ...string) (*dockerfile.Recipe, error) {
	t.Helper()
	folder, err := copyfiles.Open(files)
	if err != nil {
		t.Fatal(err)
	}
	input := dockerfile.Input{Name: "Dockerfile", Text: strings.NewReader(text), Files: files, Folder: folder, Args: map[string]string{}}
	for _, arg := range args {
		name, value, _ := strings.Cut(arg, "=")
		input.Args[name] = value
	}
	return dockerfile.Translate(t.Context(), input)
}

func mustTranslate(t *testing.T, text string, args ...string) *dockerfile.Recipe {
	t.Helper()
	recipe, err := translate(t, text, args...)
	if err != nil {
		t.Fatalf("%s\n%v", text, err)
	}
	return recipe
}

func summary(recipe *dockerfile.Recipe) string {
	var steps []string
	for _, step := range recipe.Steps[2:] {
		switch c := step.Copy; {
		case c != nil && c.Content != nil:
			steps = append(steps, fmt.Sprintf("text %q %s", *c.Content, c.To))
		case c != nil:
			steps = append(steps, strings.TrimSpace(fmt.Sprintf("copy %q %s %s %s", c.From, c.To, c.Owner, c.Mode)))
		case step.Env != nil:
			steps = append(steps, fmt.Sprint(step.Env))
		default:
			steps = append(steps, step.Run+step.Workdir+step.User)
		}
	}
	return strings.Join(steps, " | ")
}

func TestInstructionsBecomeSteps(t *testing.T) {
	for text, want := range map[string]string{
		`ENV A="x y" B=\$A C='$A'` + "\nENV A=2 D=$A":                   `map[A:x y B:\$A C:\$A] | map[A:2 D:x y]`,
		"ENV OLD a  b\nWORKDIR \"/${OLD}\"":                             "map[OLD:a  b] | /a  b",
		"ARG D=/opt\nENV PATH=$D/bin:$PATH\nENV P=$PATH":                "map[PATH:/opt/bin:${PATH}] | map[P:${PATH}]",
		"ARG U\nUSER ${U:-app}:g":                                       "app:g",
		"ARG A=1 B=2 C\nENV B=3\nRUN make":                              "map[B:3] | export A=1; make",
		"USER app\nCOPY app-*.jar /app.jar":                             `app | copy "app-1.jar" /app.jar 0`,
		`COPY --link --chown=a:b --chmod=644 ["b c.txt", "/src/", "."]`: `copy "b c.txt /src" . a:b 644`,
		"ADD a.txt d/\nCOPY bundle .":                                   `copy "a.txt" d/ 0 | copy "bundle" . 0`,
		"ARG V=1\nCOPY <<-E /f\n\t'$V'\n\tE":                            `text "'1'\n" /f`,
		"COPY <<'one' <<two /d\n$V\none\ntwo":                           `text "$V\n" /d/one | text "" /d/two`,
	} {
		if got := summary(mustTranslate(t, "FROM base\n"+text)); got != want {
			t.Errorf("%s\ngot  %s\nwant %s", text, got, want)
		}
	}
}

func TestArgumentsBeforeFromReachOnlyFromUnlessDeclaredAgain(t *testing.T) {
	recipe := mustTranslate(t, "ARG TAG=1 OTHER=2\nFROM app:$TAG AS final\nARG TAG\nRUN make", "TAG=3")
	if got := recipe.From + " " + summary(recipe) + fmt.Sprint(" ", recipe.Lines); got != "app:3 export TAG=3; make [2 2 4]" {
		t.Error(got)
	}
}

func TestCommandsMeanInAShellWhatTheyDoInDocker(t *testing.T) {
	const awkward = "it's $(id) \"q\"\n`id`"
	for text, want := range map[string]string{
		"ARG V\nRUN printf %s \"$V\"":                                  awkward,
		`RUN ["printf", "%s|", "$HOME", "a 'b'", ""]`:                  "$HOME|a 'b'||",
		"RUN echo a \\\n  # a comment\n  b":                            "a b\n",
		"RUN <<E\nx=1\necho $x\nE":                                     "1\n",
		"RUN cat <<A && cat <<-'B'\n$((1+1))\nA\n\t$x\n\tB":            "2\n$x\n",
		"RUN <<E\n#!/bin/cat\nit's\nE":                                 "#!/bin/cat\nit's\n",
		"SHELL [\"echo\", \"via\"]\nRUN a; b":                          "via a; b\n",
		`CMD ["echo", "lost"]` + "\nCMD echo $((2+2))":                 "4\n",
		`CMD ["b c"]` + "\n" + `ENTRYPOINT ["printf", "%s|", "a"]`:     "a|b c|",
		`ENTRYPOINT ["echo"]` + "\nCMD a":                              "/bin/sh -c a\n",
		"ENTRYPOINT echo alone\n" + `CMD ["lost"]`:                     "alone\n",
		"ENTRYPOINT []\n" + `CMD ["echo", "x"]`:                        "x\n",
		`HEALTHCHECK --interval=5s CMD ["echo", "$x"]`:                 "$x\n",
		"HEALTHCHECK CMD false\nHEALTHCHECK NONE\nRUN echo only a run": "only a run\n",
	} {
		recipe := mustTranslate(t, "ARG V\nFROM base\n"+text, "V="+awkward)
		script := recipe.Steps[len(recipe.Steps)-1].Run + recipe.Start + recipe.Ready
		if got, err := exec.CommandContext(t.Context(), "sh", "-c", script).CombinedOutput(); err != nil || string(got) != want {
			t.Errorf("%s\nbecame %s\nand gave %q, %v; want %q", text, script, got, err, want)
		}
	}
}

func TestWhatCannotBeHonouredIsRefusedWithItsLine(t *testing.T) {
	for text, want := range map[string]string{
		"":                                        "Dockerfile: file with no instructions",
		"ARG A":                                   "Dockerfile: there is no FROM",
		"RUN a":                                   ":1: RUN: only ARG",
		"FROM scratch":                            ":1: FROM: scratch",
		"FROM --platform=x a":                     ":1: FROM: --platform",
		"ARG A\nFROM $A":                          ":2: FROM: \"$A\" comes to nothing",
		"# syntax=other/thing\nFROM a":            ":1: the syntax",
		"FROM a\rRUN b\r":                         ":1: there is a NUL byte or a lone carriage return",
		"FROM a AS b\n\nFROM c":                   ":3: FROM: several stages",
		"FROM a\nCOPY --from=b c d":               ":2: COPY: --from",
		"FROM a\nRUN --mount=type=cache b":        ":2: RUN: --mount",
		"FROM a\nRUN b\n  && c":                   ":3: &&: there is no such instruction",
		"FROM a\nRUN <<E\nb":                      ":2: unterminated heredoc: end it",
		"FROM a\nRUN []":                          ":2: RUN: the command is empty",
		"FROM a\nRUN caf\xe9":                     ":2: the text is not UTF-8",
		"FROM a\nUSER":                            ":2: USER: it needs an argument",
		"FROM a\nvolume /v":                       ":2: VOLUME: not supported",
		"FROM a\nADD https://example.org/f /":     ":2: ADD: a URL",
		"FROM a\nADD bundle /":                    `:2: ADD: Docker would unpack "bundle"`,
		"FROM a\nCOPY a.txt gone /":               `:2: COPY: "gone" matches no file`,
		"FROM a\nCOPY --chmod=u+x a.txt /":        ":2: COPY: --chmod must be octal",
		"FROM a\nWORKDIR $HOME/app":               ":2: WORKDIR: the value of $HOME",
		"FROM a\nENV A=${B:-c}":                   ":2: ENV: the value of $B",
		"FROM a\nENV A = b":                       ":2: ENV: remove the blanks",
		"FROM a\nCOPY <<E /f\n$uri\nE":            `write <<"E"`,
		"FROM a\nARG TARGETARCH":                  ":2: ARG: TARGETARCH",
		"FROM a" + strings.Repeat("\nRUN b", 300): ":256: a template has at most 256 steps",
		"FROM a\nARG A=a" + strings.Repeat("\nARG A=$A$A", 100): "longer than 64 KiB",
	} {
		if _, err := translate(t, text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.60q gave %v, want %s", text, err, want)
		}
	}
	if _, err := translate(t, "FROM a", "TYPO=1"); err == nil || !strings.Contains(err.Error(), "no ARG TYPO") {
		t.Errorf("an unused argument gave %v", err)
	}
}

func TestADockerfileReadsTheSameHoweverItWasSaved(t *testing.T) {
	const clean = "FROM base\nENV A=1 \\\n B=2\nEXPOSE 80\nRUN <<E\nmake\nE\nCMD [\"a\"]\n"
	want := mustTranslate(t, clean)
	if len(want.Notes) != 1 || !strings.HasPrefix(want.Notes[0], "Dockerfile:4: EXPOSE has no effect") {
		t.Errorf("the notes are %q", want.Notes)
	}
	for _, text := range []string{
		"\ufeff" + strings.ReplaceAll(clean, "\n", "\r\n"),
		"\xff\xfe" + strings.Join(strings.Split(clean, ""), "\x00") + "\x00",
		strings.NewReplacer("FROM", "  from\t", "\\\n", "\\ \n", "CMD", "cmd", "]\n", "] ").Replace(clean),
		clean + "# caf\xe9",
	} {
		if got := mustTranslate(t, text); !reflect.DeepEqual(got, want) {
			t.Errorf("%q gave %+v, want %+v", text, got, want)
		}
	}
}

func TestAnArgumentThatBashCannotAssignStillReachesRun(t *testing.T) {
	steps := mustTranslate(t, "FROM base\nARG UID=1234 GID=99\nRUN echo \"$UID\":$GID").Steps
	for _, shell := range []string{"bash", "sh"} {
		if got, err := exec.CommandContext(t.Context(), shell, "-c", steps[len(steps)-1].Run).CombinedOutput(); err != nil || string(got) != "1234:99\n" {
			t.Errorf("%s gave %q, %v", shell, got, err)
		}
	}
}
