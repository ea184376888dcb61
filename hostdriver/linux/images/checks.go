//go:build linux

package images

import (
	"os"
	"os/exec"

	"coppice.dev/coppice/hostdriver"
)

const orAnImage = "; or, for base alone, run `coppice prepare --base-image IMAGE`"

// Checks says whether this host can build images. The problems are advisory,
// since an image that is already there needs none of this.
func Checks() []hostdriver.Check {
	debian := hostdriver.Check{Name: "Debian host", Advisory: true}
	if _, err := debianCodename(osRelease); err != nil {
		debian.Problem = err.Error()
		debian.Fix = "run `coppice prepare` on Debian 12 or later, and copy host/images from its data folder with `cp -a`" + orAnImage
	}
	tool := hostdriver.Check{Name: "mmdebstrap", Advisory: true}
	if _, err := exec.LookPath("mmdebstrap"); err != nil {
		tool.Problem = "mmdebstrap, which builds the built-in templates, is not installed"
		tool.Fix = "apt-get install mmdebstrap" + orAnImage
	}
	keys := hostdriver.Check{Name: "Debian archive keys", Advisory: true}
	if _, err := os.Stat(keyring); err != nil {
		keys.Problem = "packages cannot be verified: " + err.Error()
		keys.Fix = "apt-get install debian-archive-keyring"
	}
	return []hostdriver.Check{debian, tool, keys}
}
