// Package builds tests templates' steps, revisions, services and pools on a real daemon. It is not offered to other programs.
package builds
