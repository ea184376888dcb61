package interpreter

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
)

// A variable without a value is to be unset.
type variable struct {
	name  string
	value *string
}

// A dialect is how a language changes its environment. Its code leaves no name where a cell would meet it.
type dialect struct {
	set func([]variable) string
	// save keeps these variables' present values in the kernel, for restore, which may run more than once.
	save    func(names []string) string
	restore string
	// startPrefixes start the names that the language, or a library loaded with it, reads only once.
	startPrefixes []string
	// shellNames is set if a variable's name must be an identifier.
	shellNames bool
	// keepsCR is set if the language takes the CR of a CRLF for code.
	keepsCR bool
}

func dialectOf(language string) *dialect {
	switch language {
	case "python":
		return python()
	case "javascript", "typescript":
		return javascript()
	case "bash":
		return bash()
	case "r":
		return rLanguage()
	}
	return nil
}

func (d *dialect) canSet(name string) bool {
	if d == nil || !d.shellNames {
		return d != nil
	}
	readOnly := []string{"UID", "EUID", "PPID", "SHELLOPTS", "BASHOPTS", "BASH_VERSINFO"}
	return name[0] > '9' && !strings.ContainsFunc(name, func(r rune) bool { return !isPlain(r) }) && !slices.Contains(readOnly, name)
}

func (d *dialect) readsAtStart(name string) bool {
	starts := func(prefix string) bool { return strings.HasPrefix(name, prefix) }
	return slices.Contains([]string{"HOME", "LANG", "TZ", "TMPDIR"}, name) ||
		slices.ContainsFunc([]string{"LD_", "LC_", "MALLOC_", "OMP_", "OPENBLAS_", "MKL_"}, starts) || slices.ContainsFunc(d.startPrefixes, starts)
}

func isPlain(r rune) bool {
	return r == '_' || '0' <= r && r <= '9' || 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z'
}

// quoter spells every byte but a letter, digit or underscore as \xNN, which Python, bash and R read alike.
func quoter(before, after string) func(string) string {
	return func(text string) string {
		quoted := []byte(before)
		for _, b := range []byte(text) {
			if isPlain(rune(b)) {
				quoted = append(quoted, b)
			} else {
				quoted = fmt.Appendf(quoted, `\x%02x`, b)
			}
		}
		return string(quoted) + after
	}
}

func list[T any](items []T, separator string, spell func(T) string) string {
	words := make([]string, len(items))
	for i, item := range items {
		words[i] = spell(item)
	}
	return strings.Join(words, separator)
}

// pairs puts each name and value in a format with two verbs.
func pairs(changes []variable, format string, quote func(string) string, none string) string {
	return list(changes, ", ", func(v variable) string {
		if v.value == nil {
			return fmt.Sprintf(format, quote(v.name), none)
		}
		return fmt.Sprintf(format, quote(v.name), quote(*v.value))
	})
}

func python() *dialect {
	quote := quoter(`b"`, `"`)
	// Globals of its own keep the code from what cells have named os or dict.
	apart := func(code string) string {
		return "__import__('builtins').exec(r'''import os, sys\n" + code + "\n''', {})"
	}
	apply := func(changes string) string {
		return apart("for name, value in " + changes + ": os.environb.pop(name, None) if value is None else os.environb.update({name: value})")
	}
	return &dialect{
		set: func(changes []variable) string { return apply("[" + pairs(changes, "(%s, %s)", quote, "None") + "]") },
		save: func(names []string) string {
			return apart("sys._coppice_env = [(name, os.environb.get(name)) for name in [" + list(names, ", ", quote) + "]]")
		},
		restore:       apply(`getattr(sys, "_coppice_env", [])`),
		startPrefixes: []string{"PYTHON", "IPYTHON", "MPL"},
	}
}

func javascript() *dialect {
	quote := func(text string) string {
		quoted, _ := json.Marshal(text) // A string always encodes.
		return string(quoted)
	}
	// A cell may have declared process. Only the built-in kernel has another way to it.
	const env, saved = "(globalThis.__kernel ?? globalThis.process).env", `globalThis[Symbol.for("coppice.env")]`
	apply := func(changes string) string {
		return "for (const [name, value] of " + changes + ") { if (typeof value === 'string') " + env + "[name] = value; else delete " + env + "[name] }"
	}
	return &dialect{
		set: func(changes []variable) string { return apply("[" + pairs(changes, "[%s, %s]", quote, "null") + "]") },
		save: func(names []string) string {
			return saved + " = [" + list(names, ", ", quote) + "].map((name) => [name, " + env + "[name]]);"
		},
		restore:       apply(saved + " ?? []"),
		startPrefixes: []string{"NODE_", "DENO_", "UV_THREADPOOL", "SSL_CERT_"},
	}
}

func bash() *dialect {
	quote := quoter("$'", "'")
	return &dialect{
		set: func(changes []variable) string {
			return list(changes, "\n", func(v variable) string {
				if v.value == nil {
					return "unset -v " + v.name
				}
				return "export " + v.name + "=" + quote(*v.value)
			})
		},
		save: func(names []string) string {
			return `__coppice_env="` + list(names, "", func(name string) string {
				return fmt.Sprintf("unset -v %[1]s; ${%[1]s+export %[1]s=${%[1]s@Q}; }", name)
			}) + `"`
		},
		restore:       `eval "${__coppice_env-}"`,
		startPrefixes: []string{"BASH"},
		shellNames:    true,
		keepsCR:       true,
	}
}

func rLanguage() *dialect {
	quote := quoter(`"`, `"`)
	apart := func(code string) string {
		return "base::local({ " + code + "; invisible() }, base::new.env(parent = base::baseenv()))"
	}
	apply := func(changes string) string {
		return apart("changes <- " + changes + "; for (name in names(changes)) " +
			"if (is.na(changes[[name]])) Sys.unsetenv(name) else do.call(Sys.setenv, as.list(changes[name]))")
	}
	return &dialect{
		// As arguments' names, "recursive" and "use.names" would mean something to c.
		set: func(changes []variable) string {
			return apply("unlist(list(" + pairs(changes, "%s = %s", quote, "NA") + "))")
		},
		save: func(names []string) string {
			return apart("options(coppice.env = Sys.getenv(c(" + list(names, ", ", quote) + "), NA, names = TRUE))")
		},
		restore:       apply(`getOption("coppice.env")`),
		startPrefixes: []string{"R_"},
		keepsCR:       true,
	}
}
