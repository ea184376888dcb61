//go:build linux

package freebsd

import (
	"context"
	"testing"

	v1 "coppice.dev/coppice/apis/v1"
	"coppice.dev/coppice/test/harness"
)

func secretNamed(_ context.Context, _, name string) (string, error) { return "value of " + name, nil }

func TestAJailHasItsSecretsAndTheCAInMemoryAndItsForkHasNoSecret(t *testing.T) {
	m := newMachine(t)
	d, source := m.serve(m.Host, nil), newObject()
	source.Spec.Secrets = []string{"key"}
	source.Spec.Network.Inject = []v1.HeaderInjection{{Domain: "api.example", Headers: map[string]string{"Authorization": "a"}}}
	d.reconcile(source)
	source.Status.Phase = v1.SandboxRunning
	const state = `echo "[$KEY]"; cat /run/coppice/secrets.env 2>/dev/null; stat -fc %T /run/coppice; cmp -n 300 $SSL_CERT_FILE /run/coppice/ca.pem`
	d.prints(t, source, state, "[value of key]\nexport KEY='value of key'\ntmpfs")

	fork := newObject()
	fork.Spec.Template, fork.Spec.Snapshot = "", d.snapshot(source, "").Name
	harness.Eventually(t, func() error { _, err := d.ReconcileSandbox(t.Context(), fork, onlyBase); return err })
	d.prints(t, fork, state, "[]\ntmpfs")
	d.stop()
	m.purge()
}
