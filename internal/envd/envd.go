// Package envd is the protocol that E2B's clients speak to the agent in a sandbox:
// its version, its generated stubs and a client that runs one command.
// It is not offered to other programs.
package envd

//go:generate go run ./generate process/process.proto filesystem/filesystem.proto

// Version is the release of E2B's envd whose protocol the agent speaks.
// Clients turn features on by it.
const Version = "0.6.13"
