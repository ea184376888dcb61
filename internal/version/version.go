// Package version names this build. It is not offered to other programs.
package version

import "runtime/debug"

// version is set with -ldflags "-X coppice.dev/coppice/internal/version.version=v1.2.3".
var version string

// String returns the version set by the linker, or else the one that Go
// derived from the checkout.
func String() string {
	if version != "" {
		return version
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" && info.Main.Version != "(devel)" {
		return info.Main.Version
	}
	return "v0.0.0-devel"
}
