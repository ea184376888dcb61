package hostdriver

import (
	"errors"
	"fmt"
	"regexp"
)

// MaxPackageBytes bounds what one Images.FetchPackages downloads.
const MaxPackageBytes = 4 << 30

// packageName leaves out what apt or pkg would take for an option, a file, a pattern or a removal.
var packageName = regexp.MustCompile(`^[A-Za-z0-9]([A-Za-z0-9._+-]{0,126}[A-Za-z0-9_+])?$`)

// CheckPackageNames refuses an empty list, and whatever is not a plain name.
func CheckPackageNames(names []string) error {
	if len(names) == 0 {
		return errors.New("no package is named")
	}
	for _, name := range names {
		if !packageName.MatchString(name) {
			return fmt.Errorf("%.140q is not a package's name: give names alone, with no version, path or pattern", name)
		}
	}
	return nil
}
