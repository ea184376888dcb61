// Package packages tests that the built-in base has its tools and can install
// more. It is not offered to other programs.
package packages
