// Package edge tests what crosses a sandbox's boundary, through the real daemon
// and with real packets. It is not offered to other programs.
package edge
