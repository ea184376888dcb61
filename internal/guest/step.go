package guest

import (
	"errors"
	"net/http"
)

func (a *agent) runStep(http.ResponseWriter, *http.Request) error { return errors.New("PLACEHOLDER") }
