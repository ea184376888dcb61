//go:build linux

// Package osthread lends out threads whose namespaces and credentials may be
// changed freely. It is not offered to other programs.
package osthread

import (
	"runtime"

	"golang.org/x/sys/unix"
)

// Disposable runs work on a thread that ends with it.
func Disposable(work func() error) error {
	done := make(chan error, 1)
	go func() {
		runtime.LockOSThread()
		if unix.Gettid() != unix.Getpid() {
			done <- work()
			return
		}
		// Go never ends the main thread, and /proc/self shows it. Hold it while another does the work.
		defer runtime.UnlockOSThread()
		done <- Disposable(work)
	}()
	return <-done
}
