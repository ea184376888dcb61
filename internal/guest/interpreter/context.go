package interpreter

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"coppice.dev/coppice/internal/guest/jupyter"
)

const startPatience = 2 * time.Minute

var (
	errRemoved   = errors.New("the context was removed")
	errSlowStart = errors.New(`it did not answer within two minutes. If it cannot use Unix sockets, add "metadata": {"coppice": {"transport": "tcp"}} to its kernel.json`)
)

// A codeContext is a line of cells that share state. It outlives its kernels.
type codeContext struct {
	id      string
	sandbox Sandbox
	spec    jupyter.Spec
	// cwd is as it was asked for.
	cwd string
	// defaultFor is guarded by the Interpreter's mu.
	defaultFor []string

	// turn holds a token while anything uses the kernel or starts one.
	turn    chan struct{}
	waiting atomic.Int32
	// untold is a loss of state that no cell has reported yet. It is guarded by turn.
	untold *jupyter.Died

	mu      sync.Mutex
	dir     string
	session *session
	removed bool
}

type description struct {
	ID       string `json:"id"`
	Language string `json:"language"`
	Cwd      string `json:"cwd"`
}

func (c *codeContext) describe() description {
	c.mu.Lock()
	defer c.mu.Unlock()
	return description{c.id, cmp.Or(c.spec.Language, c.spec.Name), c.dir}
}

func (c *codeContext) enter(ctx context.Context) error {
	c.waiting.Add(1)
	defer c.waiting.Add(-1)
	select {
	case c.turn <- struct{}{}:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (c *codeContext) leave() { <-c.turn }

func (c *codeContext) current() *session {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.session
}

// stop kills the kernel at once, also in the middle of a cell.
func (c *codeContext) stop(forGood bool) {
	c.mu.Lock()
	s := c.session
	c.session, c.removed = nil, c.removed || forGood
	c.mu.Unlock()
	if s != nil {
		s.kernel.Close()
	}
}

// bringUp returns once the context has a kernel.
func (c *codeContext) bringUp(ctx context.Context) error {
	if err := c.enter(ctx); err != nil {
		return err
	}
	defer c.leave()
	c.untold = nil
	_, err := c.prepare()
	return err
}

// warm leaves a kernel that is up alone, since that may have the sandbox's own settings already.
func (c *codeContext) warm(ctx context.Context, owner Owner) error {
	if err := c.enter(ctx); err != nil {
		return err
	}
	defer c.leave()
	if c.current() != nil {
		return nil
	}
	s, err := c.start(owner)
	if err != nil {
		return err
	}
	return s.rehearse()
}

// refresh leaves a busy or dead kernel, and any failure, to the next cell.
func (c *codeContext) refresh() {
	select {
	case c.turn <- struct{}{}:
		defer c.leave()
		if s := c.current(); s != nil && s.kernel.Alive() {
			_, _ = c.prepare()
		}
	default:
	}
}

// prepare returns a live kernel that has the sandbox's settings. It needs the turn.
func (c *codeContext) prepare() (*session, error) {
	owner, err := c.sandbox.Owner()
	if err != nil {
		return nil, err
	}
	s := c.current()
	if s == nil {
		return c.start(owner)
	}
	if env := c.envOf(owner); s.kernel.Alive() && (s.cells > 0 || c.couldBeNew(s, owner, env)) {
		if err := s.follow(env); s.kernel.Alive() {
			return s, err
		}
	}
	if s.cells > 0 && c.current() == s {
		c.untold = s.kernel.Died()
	}
	c.stop(false)
	return c.start(owner)
}

// couldBeNew says whether an unused kernel, as from a pool, can be made the same as one started now.
func (c *codeContext) couldBeNew(s *session, owner Owner, env map[string]string) bool {
	dir, _ := owner.Dir(c.cwd)
	// The same path is another folder once a volume is mounted there.
	folder, err := os.Stat(dir)
	return err == nil && os.SameFile(folder, s.folder) && owner.UID() == s.uid && s.canBecome(env)
}

func (c *codeContext) envOf(owner Owner) map[string]string {
	env := owner.Env()
	// Cells are UTF-8, and in the C locale R and bash would take them for ASCII.
	env["LANG"] = cmp.Or(env["LANG"], "C.UTF-8")
	return c.spec.EnvOver(env)
}

// start carries on if its client leaves, so that a kernel slower than the client's timeout is there for the next try.
func (c *codeContext) start(owner Owner) (*session, error) {
	c.mu.Lock()
	removed := c.removed
	c.mu.Unlock()
	if removed {
		return nil, errRemoved
	}
	s := &session{dialect: dialectOf(c.spec.Language), uid: owner.UID(), env: c.envOf(owner)}
	ctx, cancel := withPatience(startPatience, errSlowStart)
	defer cancel()
	dir, err := owner.Dir(c.cwd)
	if err == nil {
		s.folder, _ = os.Stat(dir)
		s.kernel, err = owner.Start(ctx, c.spec, dir, s.env)
	}
	if died, ok := errors.AsType[*jupyter.Died](err); ok {
		return nil, fmt.Errorf("the kernel %s ended with %s as it started. It printed:\n%s", c.spec.Name, died.Status, cmp.Or(died.Output, "nothing"))
	} else if err != nil {
		return nil, fmt.Errorf("the kernel %s did not start: %w", c.spec.Name, err)
	}
	c.mu.Lock()
	c.session, c.dir, removed = s, dir, c.removed
	c.mu.Unlock()
	if removed {
		c.stop(true)
		return nil, errRemoved
	}
	return s, nil
}

// withPatience is a timeout that counts its seconds one by one, so that a pause of the sandbox uses up only one.
func withPatience(limit time.Duration, cause error) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(context.Background())
	go func() {
		defer cancel(cause)
		for range limit / time.Second {
			select {
			case <-time.After(time.Second):
			case <-ctx.Done():
				return
			}
		}
	}()
	return ctx, func() { cancel(nil) }
}
