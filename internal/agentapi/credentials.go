package agentapi

const (
	// CredentialsPath takes Credentials by PUT, replaces those before and answers 204. After any other
	// answer but 404, which is an older agent's, the variables are in force and a file is not.
	CredentialsPath = Prefix + "credentials"

	// MemoryDir is in memory on every host, so no copy of the disk has its files.
	MemoryDir = "/run/coppice"

	// SecretsFile assigns the secrets' variables, in sh's syntax.
	SecretsFile = "secrets.env"
)

// Credentials are what an agent keeps off the disk and out of its replies.
type Credentials struct {
	// Secrets are variables for every later command, over Config.Env. A value need not be UTF-8.
	Secrets map[string][]byte `json:"secrets,omitempty"`
	// Authority is a certificate, in PEM, that later commands trust beside the system's.
	Authority string `json:"authority,omitempty"`
}
