//go:build !linux

package datadir

import "errors"

// Reserve always fails here: ZFS reserves space for datasets, not for files.
func Reserve(string, int64) error {
	return errors.ErrUnsupported
}
