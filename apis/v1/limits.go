package v1

// Limits that the store enforces for every writer.
const (
	// MaxEnvEntries bounds the number of variables in a Sandbox's env.
	MaxEnvEntries = 256
	// MaxEnvBytes bounds the names and values of env together.
	MaxEnvBytes = 120 << 10
	// MaxMetadataEntries bounds the number of keys in a Sandbox's metadata.
	MaxMetadataEntries = 64
	// MaxTagBytes bounds one tag.
	MaxTagBytes = 128
	// MaxCommandBytes bounds a command's arguments together.
	MaxCommandBytes = 64 << 10
	// MaxMetadataBytes bounds the keys and values of metadata together.
	MaxMetadataBytes = 32 << 10
)
