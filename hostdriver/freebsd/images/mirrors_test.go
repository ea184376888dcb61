package images

import (
	"fmt"
	"testing"
)

// repository is one entry as print_repository in pkg's src/utils.c writes it.
func repository(name, url, enabled, keys string) string {
	return fmt.Sprintf("  %s: { \n    %-16s: %q,\n    %-16s: %s,\n    %-16s: 0,\n    %-16s: %q\n  }\n",
		name, "url", url, "enabled", enabled, "priority", "fingerprints", keys)
}

func TestTheImageGetsTheHostsMirrorButNothingPrivate(t *testing.T) {
	const heading = "PKG_ENV {\n}\n\nRepositories:\n"
	unfit := repository("FreeBSD-ports", "pkg+https://packages.test/FreeBSD:15:amd64/quarterly", "no", officialKeys) +
		repository("login", "https://name:secret@mirror.test/latest", "yes", officialKeys) +
		repository("own", "https://builder.test/own", "yes", "/usr/local/etc/keys") +
		repository("disc", "file:///dist/packages", "yes", officialKeys) +
		repository("FreeBSD-base", "pkg+https://packages.test/FreeBSD:15:amd64/base_latest", "yes", officialKeys)
	if got := mirrorsFor(heading + unfit); got != "" {
		t.Errorf("with no mirror to give, it wrote:\n%s", got)
	}
	got := mirrorsFor(heading + unfit + repository("near", "http://mirror.test:8080/FreeBSD:15:amd64/latest", "yes", officialKeys))
	want := `"near": { url: "http://mirror.test:8080/FreeBSD:15:amd64/latest", mirror_type: "none", signature_type: "fingerprints", fingerprints: "/usr/share/keys/pkg", enabled: yes }
"FreeBSD-ports": { enabled: no }
`
	if got != want {
		t.Errorf("got:\n%s\nwant:\n%s", got, want)
	}
}
