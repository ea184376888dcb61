package images

import (
	"strings"
	"testing"
)

func TestEachReleaseHasItsFolderOnTheServer(t *testing.T) {
	for release, want := range map[Release]string{
		{"15.0-RELEASE-p3", "amd64", "amd64"}: "/releases/amd64/amd64/15.0-RELEASE",
		{"15.1-RC2-p1", "arm64", "aarch64"}:   "/releases/arm64/aarch64/15.1-RC2",
		{"15.1-STABLE", "amd64", "amd64"}:     "/releases/amd64/amd64/15.1-RELEASE",
		{"16.0-CURRENT", "amd64", "amd64"}:    "/snapshots/amd64/amd64/16.0-CURRENT",
	} {
		if got, err := release.site(); got != officialSite+want {
			t.Errorf("%v gave %q, %v", release, got, err)
		}
	}
	if _, err := (Release{Version: "custom"}).site(); err == nil || !strings.Contains(err.Error(), siteVariable) {
		t.Errorf("an unknown release gave %v", err)
	}
}

func TestABaseSystemMayBeOlderThanTheKernelOnlyWithinItsMajorVersion(t *testing.T) {
	for userland, runs := range map[string]bool{"15.0-RELEASE": true, "15.1-RELEASE": true, "15.2-RELEASE": false, "14.3-RELEASE": false, "16.0-CURRENT": false} {
		if err := (Release{Version: "15.1-RELEASE-p1"}).runs(userland); (err == nil) != runs {
			t.Errorf("%s gave %v", userland, err)
		}
	}
}
