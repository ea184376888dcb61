package gateway

import (
	"cmp"
	"encoding/json"
	"slices"
	"strings"

	v1 "coppice.dev/coppice/apis/v1"
)

const probeExamples = `write {"tcp":{"port":8080}}, {"http":{"port":8080,"path":"/health"}} or {"command":["test","-f","/tmp/ready"]}`

// probeRequest is a v1.Probe, a probe of Kubernetes, or a flat {type, port, path, command}.
type probeRequest struct {
	TCP       *probeTarget `json:"tcp"`
	TCPSocket *probeTarget `json:"tcpSocket"`
	HTTP      *probeTarget `json:"http"`
	HTTPGet   *probeTarget `json:"httpGet"`
	Exec      *struct {
		Command json.RawMessage `json:"command"`
	} `json:"exec"`
	Command json.RawMessage `json:"command"`
	Type    string          `json:"type"`
	probeTarget

	Timeout        json.RawMessage `json:"timeout"`
	TimeoutSeconds json.RawMessage `json:"timeoutSeconds"`
}

type probeTarget struct {
	Port int64  `json:"port"`
	Path string `json:"path"`
}

func (o sandboxOptions) probe() (*v1.Probe, *apiError) {
	name, text := "readinessProbe", o.ReadinessProbe
	if isGiven(o.ReadinessProbeSnake) {
		if isGiven(text) {
			return nil, badRequest("give readinessProbe or readiness_probe, not both")
		}
		name, text = "readiness_probe", o.ReadinessProbeSnake
	}
	if !isGiven(text) {
		return nil, nil
	}
	var request probeRequest
	if refusal := decodeStrictly(name, text, &request); refusal != nil {
		refusal.Message += "; " + probeExamples
		return nil, refusal
	}
	probe, refusal := request.check(name)
	switch {
	case refusal != nil:
	case isGiven(request.Timeout) && isGiven(request.TimeoutSeconds):
		refusal = badRequest("%s: give timeout or timeoutSeconds, not both", name)
	case isGiven(request.Timeout):
		probe.Timeout, refusal = durationFrom(name+".timeout", request.Timeout)
	case isGiven(request.TimeoutSeconds):
		probe.Timeout, refusal = durationFrom(name+".timeoutSeconds", request.TimeoutSeconds)
	}
	return probe, refusal
}

// check finds the one check that the request asks for.
func (r probeRequest) check(name string) (*v1.Probe, *apiError) {
	isFlat := r.probeTarget != probeTarget{}
	forms := []bool{r.TCP != nil, r.TCPSocket != nil, r.HTTP != nil, r.HTTPGet != nil, r.Exec != nil, isGiven(r.Command), isFlat}
	if len(slices.DeleteFunc(forms, func(given bool) bool { return !given })) != 1 {
		return nil, badRequest("%s needs exactly one check: %s", name, probeExamples)
	}
	stated := strings.ToLower(r.Type)
	if stated == "exec" {
		stated = "command"
	}
	kind, target := "tcp", cmp.Or(r.TCP, r.TCPSocket, r.HTTP, r.HTTPGet, &r.probeTarget)
	switch {
	case r.Exec != nil:
		kind, r.Command = "command", r.Exec.Command
	case isGiven(r.Command):
		kind = "command"
	case r.HTTP != nil, r.HTTPGet != nil, isFlat && (stated == "http" || stated == "" && r.Path != ""):
		kind = "http"
	}
	switch {
	case stated != "" && stated != kind:
		return nil, badRequest("%s.type must be tcp or http with a port, or command with a command, not %.64q", name, r.Type)
	case kind == "command":
		command, refusal := commandFrom(name+".command", r.Command)
		if refusal == nil && len(command) == 0 {
			refusal = badRequest("%s.command is empty", name)
		}
		return &v1.Probe{Command: command}, refusal
	case target.Port < 1 || target.Port > 65535:
		return nil, badRequest("%s needs a port from 1 to 65535", name)
	case kind == "http":
		return &v1.Probe{HTTP: &v1.HTTPProbe{Port: int32(target.Port), Path: target.Path}}, nil
	case target.Path != "":
		return nil, badRequest("%s: a tcp check has no path; use http", name)
	}
	return &v1.Probe{TCP: &v1.TCPProbe{Port: int32(target.Port)}}, nil
}

// commandFrom reads a program and its arguments, or a line for the shell.
func commandFrom(field string, text json.RawMessage) ([]string, *apiError) {
	var line string
	var arguments []string
	switch {
	case !isGiven(text):
		return nil, nil
	case json.Unmarshal(text, &arguments) == nil:
		return arguments, nil
	case json.Unmarshal(text, &line) != nil:
		return nil, badRequest("%s: expected an array of strings, or a string for the shell", field)
	case strings.TrimSpace(line) == "":
		return nil, badRequest("%s is empty", field)
	}
	return []string{"/bin/sh", "-c", line}, nil
}
