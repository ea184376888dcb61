// Package faults crashes the daemon after each step of the operations on state, and
// breaks their buckets. It is slow, so `make test-full` runs it. It is not offered to other programs.
package faults
