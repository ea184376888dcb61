package images

import (
	"crypto/sha256"
	_ "embed"
	"fmt"
	"strings"
)

//go:embed base.sh
var baseSetup string

// recipe is all that this binary decides about an image.
type recipe struct {
	packages []string
	// pythonPackages lack their prefix, such as py311-, which follows the repository's default Python.
	// One that the repository does not have is left out, since Python itself may come to hold it.
	pythonPackages []string
	// setup is a shell script that runs inside the image once the packages are in.
	setup string
	// room is how many bytes a build needs in the pool at its peak.
	room int64
}

var recipes = map[string]recipe{
	"base": {
		// The base system has the C and C++ compilers, make, unzip, xz, less and ping.
		packages:       strings.Fields("pkg bash sudo git curl ca_root_nss gmake python3 node npm"),
		pythonPackages: []string{"pip", "sqlite3"},
		setup:          baseSetup,
		room:           3 << 30,
	},
}

// digest covers the release, so that an upgraded host builds again.
func (r recipe) digest(release Release) string {
	return hashOf(r.packages, r.pythonPackages, r.setup, release.distribution(), release.Arch)
}

// hashOf digests strings, and slices and maps of them. fmt prints a map in key order.
func hashOf(parts ...any) string {
	return fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(nil, "%q", parts)))
}
