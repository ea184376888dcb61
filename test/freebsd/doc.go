// Package freebsd runs the FreeBSD driver on Linux: on a model of its kernel,
// and on real ZFS. It is not offered to other programs.
package freebsd
