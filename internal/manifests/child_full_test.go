//go:build full

package manifests_test

import (
	"fmt"
	"strings"
	"testing"
)

func TestAKustomizationThatDoublesItselfEndsOnlyItsOwnProcess(t *testing.T) {
	patch := "- {op: add, path: /spec/seed, value: " + strings.Repeat("x", 500_000) + "}\n"
	for i := range 40 {
		patch += fmt.Sprintf("- {op: copy, from: /spec, path: /spec/copy%d}\n", i)
	}
	_, err := read(t, ".", files{"a.yaml": sandbox("a"), "p.yaml": patch, "kustomization.yaml": "resources: [a.yaml]\npatches: [{path: p.yaml, target: {kind: Sandbox}}]"})
	wantStart(t, err, "kustomization.yaml: kustomize failed, or passed its limit")
}
