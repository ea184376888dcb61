package oci

import (
	"context"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
)

const dockerConfigKey = ".dockerconfigjson"

// credentialsIn never quotes the Secret.
func credentialsIn(secret map[string][]byte, repository name.Repository) (authn.AuthConfig, error) {
	if text, found := secret[dockerConfigKey]; found {
		return dockerCredentials(text, repository)
	}
	// A file or `echo` leaves white space.
	value := func(key string) string { return strings.TrimSpace(string(trimBOM(secret[key]))) }
	credentials := authn.AuthConfig{Username: value("username"), Password: value("password")}
	if credentials.Username == "" || credentials.Password == "" {
		return authn.AuthConfig{}, refuse(Unavailable, "the Secret needs the keys username and password, or %s", dockerConfigKey)
	}
	return credentials, nil
}

func savedCredentials(ctx context.Context, keychain authn.Keychain, repository name.Repository) (authn.AuthConfig, error) {
	var credentials *authn.AuthConfig
	auth, err := authn.Resolve(ctx, keychain, repository)
	if err == nil {
		credentials, err = authn.Authorization(ctx, auth)
	}
	if err != nil {
		return authn.AuthConfig{}, refuse(Unavailable, "the saved credentials for %s cannot be read (%s): correct Docker's config.json", repository.RegistryStr(), brief(err.Error()))
	}
	return *credentials, nil
}

// dockerCredentials takes the entry that names most of the repository.
func dockerCredentials(text []byte, repository name.Repository) (authn.AuthConfig, error) {
	var config struct {
		Auths map[string]authn.AuthConfig `json:"auths"`
	}
	if json.Unmarshal(trimBOM(text), &config) != nil {
		return authn.AuthConfig{}, refuse(Unavailable, "the Secret's %s is not a Docker config.json: make it with `kubectl create secret docker-registry`", dockerConfigKey)
	}
	var best authn.AuthConfig
	longest := 0
	for _, key := range slices.Sorted(maps.Keys(config.Auths)) {
		scope := scopeOf(key)
		if len(scope) > longest && strings.HasPrefix(strings.ToLower(repository.Name())+"/", scope) && config.Auths[key] != (authn.AuthConfig{}) {
			best, longest = config.Auths[key], len(scope)
		}
	}
	if longest == 0 {
		return best, refuse(Unavailable, "the Secret's %s has no credentials for %s, and credential helpers are never run: add them under auths",
			dockerConfigKey, repository.RegistryStr())
	}
	return best, nil
}

// scopeOf turns a key of auths, such as https://index.docker.io/v1/, into a prefix of repositories' names.
func scopeOf(key string) string {
	key = strings.ToLower(strings.TrimSpace(key))
	if _, rest, found := strings.Cut(key, "://"); found {
		key = rest
	}
	host, folder, _ := strings.Cut(strings.TrimSuffix(key, "/"), "/")
	if host == "docker.io" || host == "registry-1.docker.io" {
		host = name.DefaultRegistry
	}
	if folder == "" || folder == "v1" || folder == "v2" {
		return host + "/"
	}
	return host + "/" + folder + "/"
}
