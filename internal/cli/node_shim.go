package cli

import (
	_ "embed"
	"encoding/base64"
	"slices"
	"strings"
)

// nodeShim sends to E2B_SANDBOX_URL what @e2b/code-interpreter 2.6.1 and older send to https://49999-<id>.<domain>,
// which would need DNS and a certificate. It leaves every other request alone.
//
//go:embed node_shim.mjs
var nodeShim []byte

// nodeShimOption carries the module itself. With a path, every Node program would fail where the file could not be read.
const nodeShimOption = "--import=data:text/javascript;from=coppice;base64,"

// nodeOptions keeps the options that a shell already has, but for an earlier shim.
func nodeOptions(present string) variable {
	words := slices.DeleteFunc(strings.Split(present, " "), func(word string) bool { return strings.HasPrefix(word, nodeShimOption) })
	words = append(words, nodeShimOption+base64.StdEncoding.EncodeToString(nodeShim))
	return variable{"NODE_OPTIONS", strings.TrimSpace(strings.Join(words, " "))}
}
