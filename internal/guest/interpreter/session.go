package interpreter

import (
	"cmp"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"time"

	"coppice.dev/coppice/internal/guest/jupyter"
)

// chorePatience bounds a cell of the interpreter's own, which something left running in the kernel can hold up.
const chorePatience = 30 * time.Second

// A session is one kernel's time in a context. All but the kernel's Close needs the context's turn.
type session struct {
	kernel *jupyter.Kernel
	// dialect is nil for a language in which the interpreter cannot set variables.
	dialect *dialect
	uid     uint32
	folder  fs.FileInfo
	cells   int

	// env is the sandbox's environment as the kernel last had it. What cells have done to theirs is not in it.
	env map[string]string
	// envBehind is set if a change could not be passed on, until a cell says so.
	envBehind bool
	// borrowed is set while the kernel may have a cell's own variables.
	borrowed bool
}

func (s *session) changesTo(env map[string]string) (changes []variable) {
	for name, value := range env {
		if old, had := s.env[name]; !had || old != value {
			changes = append(changes, variable{name, &value})
		}
	}
	for name := range s.env {
		if _, kept := env[name]; !kept {
			changes = append(changes, variable{name: name})
		}
	}
	return changes
}

// canBecome says whether setting variables now does all that starting with them would.
func (s *session) canBecome(env map[string]string) bool {
	return !slices.ContainsFunc(s.changesTo(env), func(v variable) bool { return !s.dialect.canSet(v.name) || s.dialect.readsAtStart(v.name) })
}

// follow takes back a cell's own variables, and passes on what has changed in the sandbox's.
func (s *session) follow(env map[string]string) error {
	if s.borrowed {
		if err := s.chore(s.dialect.restore); err != nil {
			return err
		}
		s.borrowed = false
	}
	all := s.changesTo(env)
	changes := slices.DeleteFunc(slices.Clone(all), func(v variable) bool { return !s.dialect.canSet(v.name) })
	if len(changes) > 0 {
		if err := s.chore(s.dialect.set(changes)); err != nil {
			return err
		}
	}
	s.env, s.envBehind = env, s.envBehind || len(changes) < len(all)
	return nil
}

// lend sets variables until the next follow.
func (s *session) lend(env map[string]string) error {
	if len(env) == 0 {
		return nil
	}
	names := slices.Sorted(maps.Keys(env))
	changes := make([]variable, len(names))
	for i, name := range names {
		changes[i] = variable{name, new(env[name])}
	}
	s.borrowed = true
	return s.chore(s.dialect.save(names) + "\n" + s.dialect.set(changes))
}

// rehearse has a kernel load, before it is handed out, what its first cell would.
func (s *session) rehearse() error {
	if s.dialect == nil {
		return nil
	}
	return s.chore(s.dialect.set([]variable{{"LANG", new(s.env["LANG"])}}))
}

func (s *session) chore(code string) error {
	ctx, cancel := withPatience(chorePatience, nil)
	defer cancel()
	reply, err := s.kernel.Execute(ctx, jupyter.Cell{Code: code, Silent: true, Output: func(jupyter.Message) {}, InTheWay: func() bool { return true }})
	if err == nil && reply.Status != "ok" {
		// The traceback and the value may quote the code, which holds secrets.
		err = fmt.Errorf("the kernel could not set its environment variables (%.100s): restart the context", cmp.Or(reply.Name, reply.Status, "no reply"))
	}
	return err
}
