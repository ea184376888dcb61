package interpreter

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
)

const maxRequestBytes = 8 << 20

type refusal struct {
	status  int
	message string
}

func (r *refusal) Error() string { return r.message }

func refuse(status int, format string, args ...any) error {
	return &refusal{status, fmt.Sprintf(format, args...)}
}

// Serve answers a request for one of E2B's paths. The empty path asks whether any kernel is installed.
func (in *Interpreter) Serve(w http.ResponseWriter, r *http.Request, path string) {
	err := in.route(w, r, path)
	if refused, ok := errors.AsType[*refusal](err); ok {
		http.Error(w, refused.message, refused.status)
	} else if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
	}
}

// route fails only before it has replied.
func (in *Interpreter) route(w http.ResponseWriter, r *http.Request, path string) error {
	switch r.Method + " " + path {
	case "GET ":
		if len(in.all()) == 0 && len(in.installed()) == 0 {
			return refuse(http.StatusNotFound, "no kernel is installed")
		}
		w.WriteHeader(http.StatusNoContent)
		return nil
	case "GET /health":
		return reply(w, "OK")
	case "POST /execute":
		return in.serveExecute(w, r)
	case "GET /contexts":
		return in.serveList(w)
	case "POST /contexts":
		return in.serveCreate(w, r)
	}
	rest, isContext := strings.CutPrefix(path, "/contexts/")
	id, action, _ := strings.Cut(rest, "/")
	restarts, removes := r.Method == http.MethodPost && action == "restart", r.Method == http.MethodDelete && action == ""
	if !isContext || !restarts && !removes {
		return refuse(http.StatusNotFound, "the code interpreter has no route %.16s %.200s", r.Method, path)
	}
	c, err := in.find(id)
	if err != nil {
		return err
	}
	if removes {
		in.remove(c)
		return reply(w, nil)
	}
	c.stop(false)
	if err := c.bringUp(r.Context()); err != nil {
		return err
	}
	return reply(w, nil)
}

// decode reads to the body's end, since only then does the server watch for a client that leaves.
func decode(w http.ResponseWriter, r *http.Request, request any) error {
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxRequestBytes))
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		// A sender whose connection closed under it would report that, and not the refusal.
		_, _ = io.CopyN(io.Discard, r.Body, 8*maxRequestBytes)
		return refuse(http.StatusRequestEntityTooLarge, "the request is larger than %d MiB: upload the data as a file", maxRequestBytes>>20)
	}
	if err == nil && len(body) > 0 {
		err = json.Unmarshal(body, request)
	}
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok && mismatch.Field != "" {
		return refuse(http.StatusBadRequest, "the request's %s cannot hold a JSON %s: code, names and values are strings", mismatch.Field, mismatch.Value)
	} else if err != nil {
		return refuse(http.StatusBadRequest, "the request is not a JSON object: %v", err)
	}
	return nil
}

func reply(w http.ResponseWriter, value any) error {
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(value) // Only the write can fail.
	return nil
}

func (in *Interpreter) serveExecute(w http.ResponseWriter, r *http.Request) error {
	var request struct {
		Code     *string           `json:"code"`
		Context  string            `json:"context_id"`
		Language string            `json:"language"`
		Env      map[string]string `json:"env_vars"`
	}
	var c *codeContext
	err := decode(w, r, &request)
	switch {
	case err != nil:
	case request.Code == nil:
		err = refuse(http.StatusBadRequest, "the request has no code")
	case request.Context != "" && request.Language != "":
		err = refuse(http.StatusBadRequest, "give context_id or language, not both")
	case request.Context != "":
		c, err = in.find(request.Context)
	default:
		c, err = in.defaultContext(in.Sandbox.Owner, request.Language)
	}
	if err != nil {
		return err
	}
	cell, err := c.newCell(*request.Code, request.Env)
	if err != nil {
		return err
	}
	out := newStream(w)
	defer out.close()
	c.run(r.Context(), cell, out)
	return nil
}

func (in *Interpreter) serveList(w http.ResponseWriter) error {
	// At E2B these two exist from the start. Here they cost nothing until their first cells.
	for _, language := range []string{"python", "javascript"} {
		_, _ = in.defaultContext(in.Sandbox.Owner, language)
	}
	descriptions := []description{}
	for _, c := range in.all() {
		descriptions = append(descriptions, c.describe())
	}
	return reply(w, descriptions)
}

func (in *Interpreter) serveCreate(w http.ResponseWriter, r *http.Request) error {
	var request struct{ Language, Cwd string }
	if err := decode(w, r, &request); err != nil {
		return err
	}
	c, err := in.newContext(request.Language, request.Cwd)
	if err != nil {
		return err
	}
	// A client that has left would never learn the id.
	if err := errors.Join(c.bringUp(r.Context()), r.Context().Err()); err != nil {
		in.remove(c)
		return err
	}
	return reply(w, c.describe())
}
