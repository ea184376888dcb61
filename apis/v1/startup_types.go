package v1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// CommandPolicy says when a Sandbox's command runs.
// +kubebuilder:validation:Enum=EachStart;Once
type CommandPolicy string

const (
	// CommandEachStart suits a service: it runs whenever the sandbox starts without its processes.
	CommandEachStart CommandPolicy = "EachStart"
	// CommandOnce suits a job: it never runs a second time, and forks do not run it.
	CommandOnce CommandPolicy = "Once"
)

// CommandResult is how a Sandbox's command ended.
type CommandResult struct {
	// ExitCode is missing if the command did not exit by itself.
	// +optional
	ExitCode *int32 `json:"exitCode,omitempty"`

	// Error says why there is no exit code.
	// +optional
	Error string `json:"error,omitempty"`

	// Output is the end of what it wrote to its standard output and error.
	// +optional
	Output string `json:"output,omitempty"`

	// FinishedAt is when its end was seen.
	FinishedAt metav1.Time `json:"finishedAt"`
}

// Probe is a check that a sandbox's service is up. It is made from inside, so it needs no network.
// +kubebuilder:validation:ExactlyOneOf=tcp;http;command
type Probe struct {
	// TCP passes when the port takes a connection.
	// +optional
	TCP *TCPProbe `json:"tcp,omitempty"`

	// HTTP passes when a GET is answered with a status from 200 to 399.
	// +optional
	HTTP *HTTPProbe `json:"http,omitempty"`

	// Command is a program and its arguments, and passes when it exits with 0.
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=256
	// +listType=atomic
	// +optional
	Command []string `json:"command,omitempty"`

	// Timeout is how long after a start the probe may fail before the sandbox is Stalled. The default is 30s.
	// +kubebuilder:validation:Schemaless
	// +kubebuilder:validation:XIntOrString
	// +optional
	Timeout *metav1.Duration `json:"timeout,omitempty"`
}

// TCPProbe names a port of the sandbox.
type TCPProbe struct {
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=65535
	Port int32 `json:"port"`
}

// HTTPProbe names a page that the sandbox serves.
type HTTPProbe struct {
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=65535
	Port int32 `json:"port"`

	// Path may have a query. The default is /.
	// +kubebuilder:validation:MaxLength=2048
	// +optional
	Path string `json:"path,omitempty"`
}

// Condition reasons of probes.
const (
	// ReasonProbePending means that the readiness probe has not passed yet.
	ReasonProbePending = "ProbePending"
	// ReasonProbeFailed means that the readiness probe did not pass within its timeout.
	ReasonProbeFailed = "ProbeFailed"
)
