package guest

import (
	"cmp"
	"encoding/json"
	"net/http"
	"strings"
	"sync/atomic"

	"coppice.dev/coppice/internal/agentapi"
)

const defaultUser = "user"

// settings holds the host's latest Config and Credentials.
type settings struct {
	config      atomic.Pointer[agentapi.Config]
	credentials credentials
}

// get returns the Config with its defaults. Callers share Env and must not change it.
func (s *settings) get() agentapi.Config {
	var config agentapi.Config
	if stored := s.config.Load(); stored != nil {
		config = *stored
	}
	if config.Env == nil {
		config.Env = map[string]string{}
	}
	config.User = cmp.Or(config.User, defaultUser)
	return config
}

func (s *settings) replace(w http.ResponseWriter, r *http.Request) error {
	var config agentapi.Config
	if err := json.NewDecoder(http.MaxBytesReader(w, r.Body, maxMessageBytes)).Decode(&config); err != nil {
		return invalid("reading the configuration: %w", err)
	}
	if err := checkEnv(config.Env); err != nil {
		return err
	}
	s.config.Store(&config)
	w.WriteHeader(http.StatusNoContent)
	return nil
}

func checkEnv(env map[string]string) error {
	for name, value := range env {
		if name == "" || strings.ContainsAny(name, "=\x00") {
			return invalid("%.200q cannot name an environment variable: it is empty, or holds '=' or a NUL byte", name)
		}
		if strings.Contains(value, "\x00") {
			return invalid("the environment variable %.200q holds a NUL byte", name)
		}
	}
	return nil
}
