//go:build !freebsd

package kernel

const native = false
