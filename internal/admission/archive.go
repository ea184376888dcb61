package admission

import (
	"k8s.io/apimachinery/pkg/runtime"

	v1 "coppice.dev/coppice/apis/v1"
)

// CheckImported holds the settings in an archive, which pass through no store, to the rules for a Sandbox's own.
func CheckImported(spec v1.SandboxSpec) error {
	fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(&spec)
	if err != nil {
		return err
	}
	return checkSandbox(nil, fields).ToAggregate()
}
