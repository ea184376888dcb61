// Package state tests pauses, snapshots, volumes, schedules and archives through
// the real daemon. It is not offered to other programs.
package state
