package egress

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"

	"coppice.dev/coppice/internal/netpolicy"
	"coppice.dev/coppice/internal/secretref"
)

const maxInjectedValue = 32 << 10

// injectionFor returns the headers of the exact name, or else of the longest wildcard.
func injectionFor(policy *netpolicy.Policy, name string) (headers map[string]string) {
	longest := 0
	for _, injection := range policy.Inject {
		if string(injection.Domain) == name {
			return injection.Headers
		}
		if len(injection.Domain) > longest && injection.Domain.Matches(name) {
			headers, longest = injection.Headers, len(injection.Domain)
		}
	}
	return headers
}

func (e *Edge) injectedHeaders(r *request) (http.Header, error) {
	templates := injectionFor(r.subject.Policy, r.way.flow.Name)
	if !r.secure || len(templates) == 0 {
		return nil, nil
	}
	headers := make(http.Header, len(templates))
	for name, template := range templates {
		value, err := e.fillSecrets(r.client.ctx, r.subject.Namespace, template)
		if err == nil && (len(value) > maxInjectedValue || !httpguts.ValidHeaderFieldValue(value)) {
			err = errors.New("its value has a line break or a control character, or is over 32 KiB")
		}
		if err != nil {
			return nil, fmt.Errorf("spec.network.inject cannot set the header %s: %w", name, err)
		}
		headers.Set(name, strings.Trim(value, " \t"))
	}
	return headers, nil
}

// fillSecrets returns errors that a sandbox may see.
func (e *Edge) fillSecrets(ctx context.Context, namespace, template string) (string, error) {
	if !strings.Contains(template, "${") {
		return template, nil
	}
	return secretref.Expand(template, func(name string) (string, error) {
		value, err := e.options.Secret(ctx, namespace, name)
		switch {
		case errors.Is(err, secretref.ErrNotFound):
			return "", fmt.Errorf("there is no secret %q", name)
		case err != nil:
			return "", fmt.Errorf("the secret %q cannot be read", name)
		}
		// A value that came from a file or from echo ends in a line break that is no part of it.
		return strings.TrimRight(value, "\r\n"), nil
	})
}

func echoesHeaders(r *http.Request) bool {
	return slices.ContainsFunc(methodsOf(r), func(method string) bool {
		return strings.EqualFold(method, http.MethodTrace) || strings.EqualFold(method, "TRACK")
	})
}
