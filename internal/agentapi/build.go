package agentapi

const (
	// StepPath takes by POST a Step on one line, followed for a Copy by a tar, plain or gzipped.
	// It answers 200 with one StepEvent on each line, the last of which has Error or Config.
	StepPath = Prefix + "step"

	// MaxStepEventBytes bounds a line of that reply.
	MaxStepEventBytes = 1 << 20

	// ServicePath takes a Service by PUT, starts it unless one was ever started, and answers 204.
	// It answers GET with a ServiceResult once that is ready or has failed, or with 404 if there was no PUT.
	ServicePath = Prefix + "service"

	// StartTag is the tag under which envd's protocol lists a Service's Start.
	StartTag = "template.start"
)

// Step is a step of a template's build: Run, Copy, Env, Workdir or, alone, User.
type Step struct {
	// Config is what the earlier steps have left. The agent's own is not used.
	Config Config `json:"config"`
	// Run is for a login shell. The step ends with that shell, whatever it leaves running.
	Run  string `json:"run,omitempty"`
	Copy *Copy  `json:"copy,omitempty"`
	// Env is added to Config.Env, after each value is expanded with the variables that a command had before.
	Env map[string]string `json:"env,omitempty"`
	// Workdir is made if missing. A relative one is beneath Config.Workdir.
	Workdir string `json:"workdir,omitempty"`
	// User runs Run, or alone is made if missing and becomes Config.User.
	User string `json:"user,omitempty"`
}

// Copy places the entries of a tar that From matches, as v1.CopyStep describes.
type Copy struct {
	From  string `json:"from"`
	To    string `json:"to"`
	Owner string `json:"owner,omitempty"`
	Mode  string `json:"mode,omitempty"`
	// ToFile refuses a To that is a folder, for a file whose name in the tar means nothing.
	ToFile bool `json:"toFile,omitempty"`
}

// StepEvent is some of a step's output, or its end.
type StepEvent struct {
	// Output is stdout and stderr, cut at any byte.
	Output []byte `json:"output,omitempty"`
	// Error says why the step failed.
	Error string `json:"error,omitempty"`
	// Config is what a step that succeeded leaves for the next.
	Config *Config `json:"config,omitempty"`
}

// Service is what a template has running in each sandbox before it is handed out.
type Service struct {
	// Config holds for Start and Ready. The agent's own is not used, since a warm instance has none yet.
	Config Config `json:"config"`
	// Start and Ready are for a login shell. Ready is tried until it succeeds, for ten minutes at most.
	Start string `json:"start,omitempty"`
	Ready string `json:"ready,omitempty"`
	// Kernels are the languages whose default contexts must be up too.
	Kernels []string `json:"kernels,omitempty"`
}

// ServiceResult is empty for a Service that is ready.
type ServiceResult struct {
	Error string `json:"error,omitempty"`
	// Output is the end of what the failing command printed, of at most MaxCommandOutputBytes.
	Output []byte `json:"output,omitempty"`
	// Lapsed is set once Start has failed, even long after it was ready.
	Lapsed bool `json:"lapsed,omitempty"`
}
