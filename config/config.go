// Package config embeds the manifests that the daemon installs. It is not offered to other programs.
package config

import "embed"

// CRDs holds crd/*.yaml, which `go generate ./apis/...` writes from the markers in apis/v1.
//
//go:embed crd/*.yaml
var CRDs embed.FS
