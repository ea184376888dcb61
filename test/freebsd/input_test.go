//go:build linux

package freebsd

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path"
	"slices"
	"strings"
	"sync"
	"testing"

	"k8s.io/apimachinery/pkg/types"

	"coppice.dev/coppice/hostdriver"
	"coppice.dev/coppice/hostdriver/freebsd/kernel"
	"coppice.dev/coppice/test/harness"
)

// recorder keeps all the text that reaches the kernel or a tool.
type recorder struct {
	kernel.Kernel
	mu   sync.Mutex
	said []string
}

func (r *recorder) note(call string, text any) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.said = append(r.said, fmt.Sprintf("%s %s", call, text))
}

func (r *recorder) Run(ctx context.Context, stdin string, command ...string) (kernel.Output, error) {
	r.note(command[0], append([]string{stdin}, command...))
	return r.Kernel.Run(ctx, stdin, command...)
}

func (r *recorder) Spawn(path string, env []string, files []*os.File) (func(), error) {
	r.note("spawn "+path, env)
	return r.Kernel.Spawn(path, env, files)
}

func (r *recorder) JailSet(iovecs [][]byte, flags int) (int, error) {
	r.note("jail_set", iovecs)
	return r.Kernel.JailSet(iovecs, flags)
}

func (r *recorder) JailGet(iovecs [][]byte, flags int) (int, error) {
	r.note("jail_get", iovecs)
	return r.Kernel.JailGet(iovecs, flags)
}

func (r *recorder) Nmount(iovecs [][]byte, flags int) error {
	r.note("nmount", iovecs)
	return r.Kernel.Nmount(iovecs, flags)
}

func (r *recorder) Unmount(path string, flags int) error {
	r.note("unmount", path)
	return r.Kernel.Unmount(path, flags)
}

func (r *recorder) RctlAddRule(rule []byte) error {
	r.note("rctl_add_rule", rule)
	return r.Kernel.RctlAddRule(rule)
}

func (r *recorder) RctlRemoveRule(filter []byte) error {
	r.note("rctl_remove_rule", filter)
	return r.Kernel.RctlRemoveRule(filter)
}

func (r *recorder) RctlGetRules(filter, out []byte) error {
	r.note("rctl_get_rules", filter)
	return r.Kernel.RctlGetRules(filter, out)
}

func (r *recorder) RctlGetRacct(filter, out []byte) error {
	r.note("rctl_get_racct", filter)
	return r.Kernel.RctlGetRacct(filter, out)
}

// userMark is in every part of a user's text, and in no id or path, so no piece can reach the host unseen.
const userMark = "~Q"

func hostile(random *rand.Rand) string {
	pieces := []string{
		"-R", " -f ", "@image", "%", ",", ":", ".", "=1/jail", `"`, "'", "\npass all\n", "{ any }", "<t>", "$(id)", "`id`", ";", `\`, "#", "*", "\t", "é", "/../",
	}
	text := pieces[random.IntN(len(pieces))] + userMark
	for range random.IntN(8) {
		text += pieces[random.IntN(len(pieces))] + userMark
	}
	return text
}

// The objects skip admission, which would refuse most of them.
func TestNoTextOfASandboxReachesAToolOrTheKernel(t *testing.T) {
	m := newMachine(t)
	host := &recorder{Kernel: m.Host}
	d := m.serve(host, nil)
	ctx, random, volume := t.Context(), rand.New(rand.NewPCG(3, 2)), openFolder(t, "found")
	_, err := server.Commands()
	must(t, err)
	for round := range 3 {
		object := newObject()
		object.Namespace, object.Name, object.UID = hostile(random), hostile(random), types.UID(hostile(random))
		object.Labels, object.Annotations, object.Spec.Metadata = map[string]string{}, map[string]string{}, map[string]string{}
		object.Spec.Env = map[string]string{"OWN": hostile(random)}
		for range 20 {
			object.Spec.Tags = append(object.Spec.Tags, hostile(random))
			for _, texts := range []map[string]string{object.Labels, object.Annotations, object.Spec.Metadata} {
				texts[hostile(random)] = hostile(random)
			}
			object.Spec.Env["V"+strings.ReplaceAll(hostile(random), "=", "")] = hostile(random)
		}
		object.Spec.Network.AllowInternetAccess = new(round > 0)
		running := d.instance(object)
		d.prints(t, object, `echo "<$OWN>"`, "<"+object.Spec.Env["OWN"]+">")

		for range 10 {
			mount := hostdriver.Mount{Source: volume, Path: path.Clean("/mnt/" + hostile(random))}
			must(t, running.Mount(ctx, mount))
			requireMounts(t, running, mount)
			d.prints(t, object, "cat '"+strings.ReplaceAll(mount.Path, "'", `'\''`)+"/note'", "found")
			must(t, running.Unmount(ctx, mount))
		}
		must(t, errors.Join(running.Freeze(ctx), running.Thaw(ctx)))

		snapshot := snapshotNamed(hostile(random))
		snapshot.Namespace, snapshot.Spec.Sandbox, snapshot.Spec.Alias = object.Namespace, object.Name, hostile(random)
		harness.Eventually(t, func() error { return d.take(ctx, snapshot, object) })
		object.Spec.Network.AllowInternetAccess = new(round == 0)
		d.reconcile(object)
		d.release(object)
		harness.Eventually(t, func() error { return d.ReleaseSnapshot(snapshot.UID) })
	}
	d.stop()
	commands, err := server.Commands()
	must(t, err)
	for _, command := range commands {
		host.note("zfs", command)
	}
	for _, call := range strings.Fields("zfs pfctl ifconfig route spawn jail_set jail_get nmount unmount rctl_add_rule rctl_remove_rule rctl_get_racct") {
		if !slices.ContainsFunc(host.said, func(said string) bool { return strings.HasPrefix(said, call+" ") }) {
			t.Errorf("no %s was seen", call)
		}
	}
	for _, said := range host.said {
		if strings.Contains(strings.ToUpper(said), userMark) {
			t.Errorf("a user's text is in %q", said)
		}
	}
	m.purge()
}
