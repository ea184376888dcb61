//go:build linux

package freebsd

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"coppice.dev/coppice/hostdriver/freebsd/kernel"
	"coppice.dev/coppice/test/freebsd/model"
	"coppice.dev/coppice/test/harness"
)

// observer fails its test if a jail is removed with a link in it, and can overstate jails' memory.
type observer struct {
	*machine
	overstate atomic.Bool
}

func (o *observer) JailRemove(jid int) error {
	if held := fmt.Sprint(o.Inventory()); strings.Contains(held, "epair") {
		o.t.Errorf("the jail's end would return to the host under a name of the tenant's: %s", held)
	}
	return o.Host.JailRemove(jid)
}

func (o *observer) RctlGetRacct(filter, out []byte) error {
	err := o.Host.RctlGetRacct(filter, out)
	if o.overstate.Load() {
		copy(out, kernel.CString(string(bytes.Replace(out[:bytes.IndexByte(out, 0)], []byte("memoryuse="), []byte("memoryuse=9999"), 1))))
	}
	return err
}

func TestAJailThatStaysFarOverItsMemoryIsEndedAfterItsLinkEvenIfFrozen(t *testing.T) {
	m := newMachine(t)
	host := &observer{machine: m}
	d := m.serve(host, nil)
	object := newObject()
	d.reconcile(object)
	d.prints(t, object, "echo kept | tee ~/note", "kept")
	running := d.instance(object)
	must(t, running.Freeze(t.Context()))
	host.overstate.Store(true)
	<-running.Done()
	harness.Eventually(t, func() error {
		if state, err := d.ReconcileSandbox(t.Context(), object, onlyBase); state.Restarts == 0 {
			return fmt.Errorf("it is %+v: %w", state, err)
		}
		return nil
	})
	host.overstate.Store(false)
	d.reconcile(object)
	d.prints(t, object, "cat ~/note", "kept")
	d.release(object)
	d.stop()
	m.purge()
}

func TestAfterARebootASandboxStartsAgainOnItsDisk(t *testing.T) {
	m := newMachine(t)
	d := m.serve(m.Host, nil)
	object := newObject()
	d.reconcile(object)
	d.prints(t, object, "echo kept | tee ~/note", "kept")
	d.stop()

	must(t, m.Close())
	// rc.d/cleanvar removes files and sockets from /var/run, and leaves links.
	for _, kind := range []string{"sockets", "links"} {
		paths, _ := filepath.Glob("/var/run/coppice-" + string(m.config.Installation) + "/" + kind + "/*")
		for _, path := range paths {
			must(t, os.Remove(path))
		}
	}
	var err error
	m.Host, err = model.New(model.Options{Usr: userland})
	must(t, err)
	m.startFirewall()

	d = m.serve(m.Host, nil)
	if state := d.reconcile(object); state.Restarts != 1 {
		t.Errorf("it is %+v", state)
	}
	d.prints(t, object, "cat ~/note", "kept")
	d.stop()
	m.purge()
}
