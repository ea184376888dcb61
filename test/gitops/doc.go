// Package gitops tests GitSources, with git's own server on loopback over HTTP and SSH. It is not offered to other programs.
package gitops
