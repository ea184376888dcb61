package container

import (
	"encoding/json"
	"fmt"
	"net"
	"os"
	"os/signal"
	"syscall"

	"golang.org/x/sys/unix"
)

// Enter turns a process that the driver has just started into a confined init.
// It returns the agent's socket and the keeper of its commands.
func Enter() (net.Listener, *Jobs, error) {
	if os.Getpid() != 1 {
		return nil, nil, fmt.Errorf("this program runs inside sandboxes, started by `coppice serve`")
	}
	var boot Boot
	if err := json.NewDecoder(os.Stdin).Decode(&boot); err != nil {
		return nil, nil, fmt.Errorf("reading the boot message: %w", err)
	}
	unix.Umask(0o022)
	_ = unix.Close(BinaryFD)
	if err := enterRoot(boot); err != nil {
		return nil, nil, err
	}
	jobs, err := newJobs(boot)
	if err != nil {
		return nil, nil, err
	}
	if err := confine(boot.Seccomp); err != nil {
		return nil, nil, err
	}
	outliveSignals()

	socket := os.NewFile(ListenerFD, "agent socket")
	defer func() { _ = socket.Close() }()
	listener, err := net.FileListener(socket)
	if err != nil {
		return nil, nil, err
	}
	_, err = os.Stderr.WriteString(Ready)
	return listener, jobs, err
}

// outliveSignals catches what would end a Go program. Ignoring would be inherited by commands.
func outliveSignals() {
	signal.Notify(make(chan os.Signal, 1),
		syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGILL, syscall.SIGTRAP,
		syscall.SIGABRT, syscall.SIGBUS, syscall.SIGFPE, syscall.SIGSEGV, syscall.SIGPIPE,
		syscall.SIGTERM, syscall.SIGSTKFLT, syscall.SIGSYS)
}
