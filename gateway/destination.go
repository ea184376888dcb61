package gateway

import (
	"net/http"
	"regexp"
	"strconv"

	"coppice.dev/coppice/internal/sandboxid"
)

const (
	headerSandboxID   = "E2b-Sandbox-Id"
	headerSandboxPort = "E2b-Sandbox-Port"

	envdPort  = 49983
	filesPath = "/files"
)

// sandboxHost asks for an id's exact length, so that a server named like 10-0-0-1.example stays a server.
var sandboxHost = regexp.MustCompile(`^([0-9]{1,5})-([a-z0-9]{` + strconv.Itoa(sandboxid.Length) + `})\.`)

// destination is the sandbox and port that a request names.
type destination struct {
	// id is empty for a file URL, where only the signature tells the sandbox.
	id string
	// port is 0 if the request's is not a port.
	port int
	// ownOrigin is true if the Host header names the sandbox, so that browsers keep it apart from the gateway.
	ownOrigin bool
}

// destinationOf is false for a request to the control plane.
func destinationOf(r *http.Request) (destination, bool) {
	if id := r.Header.Get(headerSandboxID); id != "" {
		if port := r.Header.Get(headerSandboxPort); port != "" {
			return destination{id: id, port: parsePort(port)}, true
		}
		return destination{id: id, port: envdPort}, true
	}
	if match := sandboxHost.FindStringSubmatch(r.Host); match != nil {
		return destination{id: match[2], port: parsePort(match[1]), ownOrigin: true}, true
	}
	return destination{port: envdPort}, r.URL.Path == filesPath
}

func parsePort(text string) int {
	port, err := strconv.ParseUint(text, 10, 16)
	if err != nil {
		return 0
	}
	return int(port)
}

func (g *Gateway) serveSandbox(w http.ResponseWriter, r *http.Request, to destination) {
	x := &exchange{gateway: g, w: w, r: r, to: to}
	serve := x.servePort
	if to.port == envdPort {
		serve = x.serveEnvd
	}
	if refusal := serve(); refusal != nil {
		x.refuse(refusal)
	}
	linger(w, r)
}

// SDKs look for "was not found" and "port is not open" in these messages.
func sandboxGone(id string) *apiError {
	return &apiError{Code: http.StatusBadGateway, SandboxID: id, Message: "The sandbox was not found"}
}

func portNotOpen(to destination) *apiError {
	refusal := refuse(http.StatusBadGateway, "The sandbox is running but port is not open: nothing listens on port %d", to.port)
	refusal.SandboxID, refusal.Port = to.id, to.port
	return refusal
}
