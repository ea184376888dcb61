package reconcilers

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	v1 "coppice.dev/coppice/apis/v1"
	"coppice.dev/coppice/internal/agentapi"
)

// Defaults is what a template gives its sandboxes beside files and limits.
type Defaults struct {
	Env     map[string]string `json:"env,omitempty"`
	User    string            `json:"user,omitempty"`
	Workdir string            `json:"workdir,omitempty"`
	Start   string            `json:"start,omitempty"`
	Ready   string            `json:"ready,omitempty"`
	Kernels []string          `json:"kernels,omitempty"`
}

func (d Defaults) config() agentapi.Config {
	return agentapi.Config{Env: d.Env, User: d.User, Workdir: d.Workdir}
}

// service is nil if nothing has to be up before a hand-out.
func (d Defaults) service() *agentapi.Service {
	if d.Start == "" && d.Ready == "" && len(d.Kernels) == 0 {
		return nil
	}
	return &agentapi.Service{Config: d.config(), Start: d.Start, Ready: d.Ready, Kernels: d.Kernels}
}

// packedDefaults is Defaults as JSON, or empty, so that revisions can be compared with ==.
type packedDefaults string

func (d Defaults) pack() packedDefaults {
	// Strings always encode, and maps in the order of their keys.
	text, _ := json.Marshal(d)
	if string(text) == "{}" {
		return ""
	}
	return packedDefaults(text)
}

func (p packedDefaults) unpack() (d Defaults) {
	if p != "" {
		// Only pack makes one.
		_ = json.Unmarshal([]byte(p), &d)
	}
	return d
}

func (p packedDefaults) MarshalJSON() ([]byte, error) {
	return json.Marshal(p.unpack())
}

func (p *packedDefaults) UnmarshalJSON(text []byte) error {
	var d Defaults
	decoder := json.NewDecoder(bytes.NewReader(text))
	// An archive's setting that this version lacks must not be dropped in silence.
	decoder.DisallowUnknownFields()
	err := decoder.Decode(&d)
	*p = d.pack()
	return err
}

// under returns the defaults with a template's own service in place of its source's.
func (p packedDefaults) under(spec *v1.TemplateSpec) packedDefaults {
	d := p.unpack()
	if spec.Start != "" || spec.Ready != "" {
		d.Start, d.Ready = spec.Start, spec.Ready
	}
	if len(spec.Kernels) > 0 {
		d.Kernels = spec.Kernels
	}
	return d.pack()
}

// check is for defaults that an image, an archive or a build's agent has given.
func (d Defaults) check() error {
	const longestUser, longestPath, longestCommand, mostKernels = 65, 1024, 16384, 8
	size := 0
	for name, value := range d.Env {
		if size += len(name) + len(value); name == "" || strings.Contains(name, "=") || strings.Contains(name+value, "\x00") {
			return fmt.Errorf("no process can be given the variable %.64q: its name is empty or has '=', or it has a NUL", name)
		}
	}
	if len(d.Env) > v1.MaxEnvEntries || size > v1.MaxEnvBytes {
		return fmt.Errorf("it sets %d variables of %d bytes, and the limits are %d and %d: put large data in a file", len(d.Env), size, v1.MaxEnvEntries, v1.MaxEnvBytes)
	}
	kernels := strings.Join(d.Kernels, "")
	if len(d.User) > longestUser || len(d.Workdir) > longestPath || max(len(d.Start), len(d.Ready)) > longestCommand ||
		len(d.Kernels) > mostKernels || len(kernels) > longestPath || strings.Contains(d.User+d.Workdir+d.Start+d.Ready+kernels, "\x00") {
		return errors.New("its user, workdir, start command, ready command or kernels are longer than a Template's may be, or have a NUL")
	}
	return nil
}
