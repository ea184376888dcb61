//go:build linux

package freebsd

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"k8s.io/apimachinery/pkg/api/resource"

	v1 "coppice.dev/coppice/apis/v1"
	"coppice.dev/coppice/hostdriver/freebsd/kernel"
	"coppice.dev/coppice/test/harness"
)

// toolCounter counts the tools that run for callers whose context names it.
type toolCounter struct {
	kernel.Kernel
	count atomic.Int32
}

type countedKey struct{}

func (c *toolCounter) Run(ctx context.Context, stdin string, command ...string) (kernel.Output, error) {
	if ctx.Value(countedKey{}) != nil {
		c.count.Add(1)
	}
	return c.Kernel.Run(ctx, stdin, command...)
}

func TestAWarmHandOutRunsNoToolUnlessItHasRulesOfItsOwn(t *testing.T) {
	m := newMachine(t)
	tools := &toolCounter{Kernel: m.Host}
	d := m.serve(tools, nil)
	warm := base.DeepCopy()
	warm.Spec.Warm = 4
	harness.Eventually(t, func() error {
		if state, err := d.ReconcileTemplate(warm, onlyBase); err != nil || state.Warm < 4 {
			return fmt.Errorf("%d are warm: %w", state.Warm, err)
		}
		return nil
	})
	plain, sized, sealed, filtered := newObject(), newObject(), newObject(), newObject()
	sized.Spec.Resources.Disk = new(resource.MustParse("77Mi"))
	plain.Spec.Env, plain.Spec.Resources.Processes = map[string]string{"OWN": "value"}, new(int32(100))
	sealed.Spec.Network.AllowInternetAccess = new(false)
	filtered.Spec.Network.DenyOut = []string{"192.0.2.0/24"}
	for _, object := range []*v1.Sandbox{plain, sized, sealed, filtered} {
		_, logErr := server.Commands()
		must(t, logErr)
		_, err := d.ReconcileSandbox(context.WithValue(t.Context(), countedKey{}, true), object, onlyBase)
		if ran := tools.count.Swap(0); err != nil || ran != map[*v1.Sandbox]int32{sealed: 1, filtered: 1}[object] {
			t.Errorf("%+v took %d tools: %v", object.Spec, ran, err)
		}
		commands, err := server.Commands()
		must(t, err)
		// The pool is refilled meanwhile, so only the commands that name this instance count.
		instance := d.reconcile(object).Instance
		commands = slices.DeleteFunc(commands, func(c []string) bool { return !strings.Contains(fmt.Sprint(c), string(instance)) })
		if object == sized && (len(commands) != 1 || !slices.Contains(commands[0], "set")) || object != sized && len(commands) > 0 {
			t.Errorf("%+v took the zfs commands %q", object.Spec, commands)
		}
	}
	d.prints(t, plain, "echo $OWN", "value")
	d.stop()
	m.purge()
}
