// Package host tests what the controllers and the driver make of objects, by
// looking at the kernel beside a real daemon. It is not offered to other programs.
package host
