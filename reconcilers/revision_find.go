package reconcilers

import (
	"errors"

	"k8s.io/apimachinery/pkg/types"
)

// borrowRevision returns a template's revision with that tag, digest or build id, or with none the one
// that it serves. Its image stays until release is called. PLACEHOLDER
func (h *Host) borrowRevision(types.UID, string) (revision Revision, release func(), err error) {
	return Revision{}, nil, errors.New("PLACEHOLDER")
}
