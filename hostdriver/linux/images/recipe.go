//go:build linux

package images

import (
	"crypto/sha256"
	_ "embed"
	"encoding/hex"
	"fmt"
	"strings"
)

//go:embed base.sh
var baseSetup string

// recipe is all that this binary decides about an image.
type recipe struct {
	packages []string
	// dpkgOptions hold during the build and stay in the image.
	dpkgOptions []string
	// setup is a shell script that runs inside the image once the packages are in.
	setup string
	// room is how many bytes a build needs at its peak.
	room uint64
}

var recipes = map[string]recipe{
	"base": {
		packages: strings.Fields(`bash sudo git openssh-client curl ca-certificates procps less unzip xz-utils netbase tzdata
			iproute2 iputils-ping libcap2-bin gcc g++ libc6-dev make
			python3 python3-dev python3-pip python3-venv python-is-python3 nodejs npm`),
		dpkgOptions: []string{
			"force-unsafe-io",
			"path-exclude=/usr/share/doc/*",
			"path-include=/usr/share/doc/*/copyright",
			"path-exclude=/usr/share/info/*",
			"path-exclude=/usr/share/locale/*/*",
			"path-exclude=/usr/share/man/*",
			"path-include=/usr/share/man/man[1-9]", // some packages fail to install without these folders
		},
		setup: baseSetup,
		room:  2 << 30,
	},
}

func (r recipe) digest() string {
	return hashOf(r.packages, r.dpkgOptions, r.setup)
}

// hashOf digests strings, and slices and maps of them. fmt prints a map in key order.
func hashOf(parts ...any) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q", parts))
	return hex.EncodeToString(sum[:])
}
