// Package openapi holds the generated schemas of the stock Kubernetes kinds that
// the store serves. It is not offered to other programs.
package openapi

//go:generate go run ./generate
