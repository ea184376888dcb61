package images

import (
	"fmt"
	"regexp"
	"strings"
)

// officialKeys sign FreeBSD's own packages. base.txz has them too.
const officialKeys = "/usr/share/keys/pkg"

var (
	repositoryPattern = regexp.MustCompile(`(?ms)^  ([\w.-]+): \{(.*?)^  \}`)
	settingPattern    = regexp.MustCompile(`(?m)^\s*(\w+)\s*: "?([^"\n]*?)"?,?$`)
	remotePattern     = regexp.MustCompile(`^(pkg\+)?https?://[\w.:/@%+~\[\]-]+$`)
)

// mirrorsFor turns what `pkg -vv` prints into a repository file for the image, so that a sandbox installs from the host's
// mirror and branch. It leaves out each that needs a login, a key of the host's or its files, and turns off what the host has off.
func mirrorsFor(settings string) string {
	_, repositories, _ := strings.Cut(settings, "\nRepositories:")
	var mirrors, unused strings.Builder
	for _, repository := range repositoryPattern.FindAllStringSubmatch(repositories, -1) {
		name, has := repository[1], map[string]string{}
		for _, setting := range settingPattern.FindAllStringSubmatch(repository[2], -1) {
			has[setting[1]] = setting[2]
		}
		url := has["url"]
		switch {
		case !strings.HasPrefix(has["enabled"], "yes"):
			fmt.Fprintf(&unused, "%q: { enabled: no }\n", name)
		// Snapshots of the base system are signed with the same keys.
		case has["fingerprints"] == officialKeys && remotePattern.MatchString(url) && hideLogins(url) == url && !strings.Contains(url, "/base_"):
			mirrorType := "none"
			if strings.HasPrefix(url, "pkg+") {
				mirrorType = "srv"
			}
			fmt.Fprintf(&mirrors, "%q: { url: %q, mirror_type: %q, signature_type: \"fingerprints\", fingerprints: %q, enabled: yes }\n", name, url, mirrorType, officialKeys)
		}
	}
	if mirrors.Len() == 0 {
		// FreeBSD's own then stay on.
		return ""
	}
	return mirrors.String() + unused.String()
}
