// Package images tests templates from OCI images and archives, which it
// assembles from this machine's programs. It is not offered to other programs.
package images
