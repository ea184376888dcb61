package reconcilers

import (
	"bytes"
	"encoding/json"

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
