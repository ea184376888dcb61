package images

import (
	"fmt"
	"regexp"
	"strconv"
)

const officialSite = "https://download.freebsd.org"

// Release is a host's version of FreeBSD.
type Release struct {
	// Version is kern.osrelease, such as 15.0-RELEASE-p2.
	Version string
	// Machine and Arch are hw.machine and hw.machine_arch, such as arm64 and aarch64.
	Machine, Arch string
}

var versionPattern = regexp.MustCompile(`^(\d+)\.(\d+)-([A-Z]+)(\d*)`)

// version is a release's name without its patch level, which has no base.txz of its own.
type version struct {
	major, minor int
	// branch and round are, for instance, RC and 2.
	branch, round string
}

func parseVersion(text string) (version, bool) {
	parts := versionPattern.FindStringSubmatch(text)
	if parts == nil {
		return version{}, false
	}
	major, _ := strconv.Atoi(parts[1])
	minor, _ := strconv.Atoi(parts[2])
	return version{major: major, minor: minor, branch: parts[3], round: parts[4]}, true
}

// distribution names the release whose base.txz suits the host, or is "" if the host's name for itself is unknown.
func (r Release) distribution() string {
	v, ok := parseVersion(r.Version)
	if !ok {
		return ""
	}
	// A STABLE kernel is newer than its release, but may be older than the latest snapshot.
	if v.branch == "STABLE" {
		v.branch = "RELEASE"
	}
	return fmt.Sprintf("%d.%d-%s%s", v.major, v.minor, v.branch, v.round)
}

// site is the folder of FreeBSD's own server that has the distribution.
func (r Release) site() (string, error) {
	v, _ := parseVersion(r.Version)
	var kind string
	switch v.branch {
	case "RELEASE", "STABLE", "RC", "BETA":
		kind = "releases"
	case "CURRENT", "PRERELEASE", "ALPHA":
		kind = "snapshots"
	default:
		return "", fmt.Errorf("no base.txz is known for FreeBSD %q: set %s or %s", r.Version, siteVariable, folderVariable)
	}
	return fmt.Sprintf("%s/%s/%s/%s/%s", officialSite, kind, r.Machine, r.Arch, r.distribution()), nil
}

// runs refuses a base system that is newer than the kernel, or that the host's packages are not made for.
func (r Release) runs(userland string) error {
	host, hostKnown := parseVersion(r.Version)
	base, baseKnown := parseVersion(userland)
	if hostKnown && baseKnown && (base.major != host.major || base.minor > host.minor) {
		return fmt.Errorf("base.txz is FreeBSD %s, and this host needs %s: check %s and %s", userland, r.distribution(), siteVariable, folderVariable)
	}
	return nil
}
