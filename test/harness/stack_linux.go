package harness

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/vishvananda/netns"
)

// StackScript prints the name of the network stack that it runs in.
const StackScript = "readlink /proc/self/ns/net"

// EnterStack takes what StackScript printed in a sandbox, so that this process can open sockets there.
// Close lets go of the stack and changes nothing in it.
func EnterStack(name string) (*Host, error) {
	paths, err := filepath.Glob("/proc/[0-9]*/ns/net")
	if err != nil {
		return nil, err
	}
	for _, path := range paths {
		if target, _ := os.Readlink(path); target == strings.TrimSpace(name) {
			if stack, err := OpenStack(path); err == nil {
				return stack, nil
			}
		}
	}
	return nil, fmt.Errorf("no process is in the network stack %q", name)
}

// OpenStack is EnterStack for a namespace's file, such as /run/netns/NAME.
func OpenStack(path string) (*Host, error) {
	namespace, err := netns.GetFromPath(path)
	return &Host{namespace: namespace}, err
}
