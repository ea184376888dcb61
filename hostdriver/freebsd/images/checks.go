package images

import (
	"context"
	"errors"
	"os/exec"

	"coppice.dev/coppice/hostdriver"
)

// Checks says whether this host can build images. The problems are advisory,
// since an image that is already there needs none of this.
func Checks(ctx context.Context) []hostdriver.Check {
	var pkgErr, fetchErr error
	// Any other use of the base system's pkg would offer to install the real one.
	if exec.CommandContext(ctx, "pkg", "-N").Run() != nil {
		pkgErr = errors.New("pkg, which fetches the built-in templates' packages, is not installed")
	}
	if _, err := exec.LookPath("fetch"); err != nil {
		fetchErr = errors.New("fetch, which downloads base.txz, is not installed")
	}
	return []hostdriver.Check{
		hostdriver.NewCheck("pkg", pkgErr, "pkg bootstrap -y").AsAdvice(),
		hostdriver.NewCheck("fetch", fetchErr, "pkg install FreeBSD-fetch").AsAdvice(),
	}
}
