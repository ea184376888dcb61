package daemon

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"al.essio.dev/pkg/shellescape"

	"coppice.dev/coppice/internal/datadir"
)

const greeting = `
Coppice serves at %[1]s. In another shell, as root:

  eval "$(%[2]s env%[3]s)"

  # Declare a sandbox and run a command in it.
  echo '{"apiVersion": "coppice.dev/v1", "kind": "Sandbox", "metadata": {"name": "demo"}}' | kubectl apply -f -
  kubectl wait --for=condition=Ready sandbox/demo
  %[2]s exec demo -- python3 -V

  # Or ask the E2B SDK for one. It needs Node 22.
  npm install e2b
  node --input-type=module -e "import {Sandbox} from 'e2b'; const s = await Sandbox.create(); console.log((await s.commands.run('python3 -V')).stdout)"

`

// greet says what to try. It prints no key, since its output often ends up in a log.
func greet(out io.Writer, dir *datadir.Dir, endpoint datadir.Endpoint) {
	program := os.Args[0]
	if absolute, err := filepath.Abs(program); err == nil && strings.Contains(program, "/") {
		program = absolute
	}
	flag := ""
	if dir.Path != datadir.Default() {
		flag = " --data-dir " + shellescape.Quote(dir.Path)
	}
	_, _ = fmt.Fprintf(out, greeting, endpoint.URL, shellescape.Quote(program), flag)
}
