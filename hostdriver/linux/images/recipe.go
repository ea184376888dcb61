//go:build linux

package images

import (
	"crypto/sha256"
	_ "embed"
	"encoding/hex"
	"fmt"
	"strings"

	"coppice.dev/coppice/hostdriver/kernels"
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
	// onBase makes the image from base's, to which the packages are added.
	onBase bool
	// kernels puts the files of the Jupyter kernels in before setup runs.
	kernels bool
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
	"python": {
		onBase:   true,
		packages: []string{"python3-numpy", "python3-pandas"},
		setup:    "python3 -c 'import pandas'",
		room:     2 << 30,
	},
	"code-interpreter-v1": {
		onBase: true,
		// Without munkres, matplotlib's font tools would bring SciPy and Boost's headers.
		packages: strings.Fields(`python3-numpy python3-pandas python3-matplotlib python3-munkres
			python3-ipykernel python3-jupyter-client esbuild`),
		kernels: true,
		setup:   kernels.Setup,
		room:    2 << 30,
	},
}

func (r recipe) digest() string {
	parts := []any{r.packages, r.dpkgOptions, r.setup}
	if r.onBase {
		parts = append(parts, recipes["base"].digest())
	}
	if r.kernels {
		parts = append(parts, kernels.Digest())
	}
	return hashOf(parts...)
}

// hashOf digests strings, and slices and maps of them. fmt prints a map in key order.
func hashOf(parts ...any) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q", parts))
	return hex.EncodeToString(sum[:])
}
