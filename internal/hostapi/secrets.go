package hostapi

import "context"

// Secrets is what a host does for the secrets in its sandboxes. Names are in lower case.
type Secrets interface {
	// RefreshSecret brings the running sandboxes that name a secret up to date. It waits for them a few seconds at most.
	RefreshSecret(ctx context.Context, namespace, name string)
	// SecretsProblem is nil if the sandbox has these secrets of its spec, and none that its spec lacks.
	SecretsProblem(ctx context.Context, uid string, names []string) error
}

// SecretRefusal says why a sandbox cannot have a secret, however often it is asked.
type SecretRefusal string

func (r SecretRefusal) Error() string { return string(r) }

// OlderAgent is the message for a sandbox whose agent lacks a route.
func OlderAgent(cannot string) string {
	return "the sandbox was started by an older Coppice, whose agent cannot " + cannot +
		": pause it with memory: false and resume it, or make a new sandbox"
}
