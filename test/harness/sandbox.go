package harness

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "coppice.dev/coppice/apis/v1"
	"coppice.dev/coppice/internal/envd"
)

// CreateSandbox creates the object and waits until it is Ready. The namespace
// defaults to "default" and the name to a generated one.
func (d *Daemon) CreateSandbox(ctx context.Context, sandbox *v1.Sandbox) error {
	sandbox.Namespace = cmp.Or(sandbox.Namespace, "default")
	if sandbox.Name == "" && sandbox.GenerateName == "" {
		sandbox.GenerateName = "test-"
	}
	if err := d.Client.Create(ctx, sandbox); err != nil {
		return err
	}
	return d.WaitReady(ctx, sandbox)
}

// WaitReady rereads the sandbox until its current spec is Ready. It gives up at once if that spec is Stalled.
func (d *Daemon) WaitReady(ctx context.Context, sandbox *v1.Sandbox) error {
	ctx, giveUp := context.WithCancelCause(ctx)
	defer giveUp(nil)
	return Poll(ctx, func() error {
		if err := d.Refresh(ctx, sandbox); err != nil {
			return err
		}
		status := sandbox.Status
		if status.ObservedGeneration == sandbox.Generation {
			if meta.IsStatusConditionTrue(status.Conditions, v1.ConditionReady) {
				return nil
			}
			if meta.IsStatusConditionTrue(status.Conditions, v1.ConditionStalled) {
				giveUp(errors.New("stalled"))
			}
		}
		return fmt.Errorf("sandbox %s is not ready: %+v", sandbox.Name, status.Conditions)
	})
}

// Refresh replaces the sandbox with what the store holds.
func (d *Daemon) Refresh(ctx context.Context, sandbox *v1.Sandbox) error {
	var stored v1.Sandbox
	if err := d.Client.Get(ctx, client.ObjectKeyFromObject(sandbox), &stored); err != nil {
		return err
	}
	*sandbox = stored
	return nil
}

// DeleteSandbox deletes the object, if it is there, and waits until it has left the store.
func (d *Daemon) DeleteSandbox(ctx context.Context, sandbox *v1.Sandbox) error {
	last := sandbox.DeepCopy()
	if err := d.Client.Delete(ctx, last); err != nil {
		return client.IgnoreNotFound(err)
	}
	return Poll(ctx, func() error {
		err := d.Refresh(ctx, last)
		if apierrors.IsNotFound(err) {
			return nil
		}
		return cmp.Or(err, fmt.Errorf("sandbox %s is still there: %+v", last.Name, last.Status.Conditions))
	})
}

// NewSandbox is CreateSandbox for tests. The sandbox is deleted when the test ends, if the daemon still runs.
func (d *Daemon) NewSandbox(t testing.TB, spec v1.SandboxSpec) *v1.Sandbox {
	t.Helper()
	sandbox := &v1.Sandbox{Spec: spec}
	if err := d.CreateSandbox(t.Context(), sandbox); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		select {
		case <-d.Exited():
		default:
			if err := d.DeleteSandbox(context.Background(), sandbox); err != nil {
				t.Error(err)
			}
		}
	})
	return sandbox
}

// AgentClient returns a client whose requests to d.URL reach the sandbox's agent.
// The API key sees only sandboxes in "default".
func (d *Daemon) AgentClient(ctx context.Context, sandbox *v1.Sandbox) (*http.Client, error) {
	var details struct {
		EnvdAccessToken string `json:"envdAccessToken"`
	}
	body, err := d.Get(ctx, "/sandboxes/"+sandbox.Status.SandboxID)
	if err != nil {
		return nil, err
	}
	if err := json.Unmarshal(body, &details); err != nil {
		return nil, err
	}
	return &http.Client{Transport: agentTransport{d.HTTP.Transport, sandbox.Status.SandboxID, details.EnvdAccessToken}}, nil
}

type agentTransport struct {
	next      http.RoundTripper
	id, token string
}

func (a agentTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	request = request.Clone(request.Context())
	request.Header.Set("E2b-Sandbox-Id", a.id)
	request.Header.Set("X-Access-Token", a.token)
	return a.next.RoundTrip(request)
}

// Run runs a command in the sandbox, through the gateway, and returns its exit code.
func (d *Daemon) Run(ctx context.Context, sandbox *v1.Sandbox, cmd envd.Command) (int, error) {
	agent, err := d.AgentClient(ctx, sandbox)
	if err != nil {
		return 0, err
	}
	return envd.Run(ctx, agent, d.URL, cmd)
}

// Shell runs a script as the SDKs do, in a login bash as the default user, for at most two minutes.
// An exit code other than 0 is not an error.
func (d *Daemon) Shell(ctx context.Context, sandbox *v1.Sandbox, script string) (Result, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	var stdout, stderr strings.Builder
	code, err := d.Run(ctx, sandbox, envd.Command{Path: "/bin/bash", Args: []string{"-l", "-c", script}, Stdout: &stdout, Stderr: &stderr})
	return Result{Stdout: stdout.String(), Stderr: stderr.String(), ExitCode: code}, err
}

// MustShell runs a script that must succeed, and returns its standard output.
func (d *Daemon) MustShell(t testing.TB, sandbox *v1.Sandbox, script string) string {
	t.Helper()
	result, err := d.Shell(t.Context(), sandbox, script)
	if err != nil {
		t.Fatalf("%s\n%v\n%s", script, err, result)
	} else if result.ExitCode != 0 {
		t.Fatalf("%s\n%s", script, result)
	}
	return result.Stdout
}
