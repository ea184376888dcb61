package guest

import (
	"errors"
	"net/http"
)

type service struct{}

func (a *agent) startService(http.ResponseWriter, *http.Request) error {
	return errors.New("PLACEHOLDER")
}

func (s *service) await(http.ResponseWriter, *http.Request) error { return errors.New("PLACEHOLDER") }
