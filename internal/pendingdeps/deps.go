// Package pendingdeps is a PLACEHOLDER that keeps libraries in go.mod until they are used.
package pendingdeps

import (
	_ "github.com/go-git/go-git/v5"
	_ "github.com/go-zeromq/zmq4"
	_ "github.com/google/go-containerregistry/pkg/registry"
	_ "github.com/google/go-containerregistry/pkg/v1/layout"
	_ "github.com/google/go-containerregistry/pkg/v1/remote"
	_ "github.com/google/go-containerregistry/pkg/v1/tarball"
	_ "github.com/moby/buildkit/frontend/dockerfile/parser"
	_ "github.com/moby/buildkit/frontend/dockerfile/shell"
	_ "github.com/moby/patternmatcher/ignorefile"
	_ "github.com/moby/patternmatcher"
	_ "sigs.k8s.io/kustomize/api/krusty"
)
