package netrules

import (
	"errors"
	"fmt"
	"maps"
	"net/textproto"
	"net/url"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/net/http/httpguts"
	"k8s.io/apimachinery/pkg/util/validation/field"

	v1 "coppice.dev/coppice/apis/v1"
	"coppice.dev/coppice/internal/netpolicy"
	"coppice.dev/coppice/internal/secretref"
)

const (
	maxHTTPRules  = 32
	maxMatches    = 64
	maxMethods    = 16
	maxPathPrefix = 1024
	// These are E2B's.
	maxInjections  = 10
	maxHeaders     = 20
	maxHeaderName  = 64
	maxHeaderValue = 2048

	placeholderStart = "${e2b."
)

// proxysHeaders say where a request goes, where it ends or what becomes of its connection.
var proxysHeaders = []string{
	"Host", "Content-Length", "Transfer-Encoding", "Trailer", "Te", "Expect",
	"Connection", "Keep-Alive", "Upgrade", "Http2-Settings", "Proxy-Connection", "Proxy-Authorization", "Proxy-Authenticate",
}

func (p *problems) httpRules(path *field.Path, name string, rules []v1.HTTPRule) (compiled []netpolicy.HTTPRule) {
	for i, rule := range bounded(p, path, rules, maxHTTPRules) {
		at := path.Index(i)
		if len(rule.Allow)+len(rule.Deny) == 0 {
			p.add(at, rule.Domain, "needs an entry in allow or in deny; deny: [{}] refuses every request")
		}
		compiled = append(compiled, netpolicy.HTTPRule{
			Name: fmt.Sprintf("%s[%d]", name, i), Domain: p.domain(at.Child("domain"), rule.Domain),
			Allow: p.matches(at.Child("allow"), rule.Allow), Deny: p.matches(at.Child("deny"), rule.Deny),
		})
	}
	return compiled
}

func (p *problems) matches(path *field.Path, matches []v1.HTTPMatch) (compiled []netpolicy.HTTPMatch) {
	for i, match := range bounded(p, path, matches, maxMatches) {
		at := path.Index(i)
		prefix, err := parsePathPrefix(match.PathPrefix)
		p.check(at.Child("pathPrefix"), match.PathPrefix, err)
		one := netpolicy.HTTPMatch{PathPrefix: prefix, Headers: p.headers(at.Child("headers"), match.Headers, false)}
		for j, text := range bounded(p, at.Child("methods"), match.Methods, maxMethods) {
			method := strings.TrimSpace(text)
			if !httpguts.ValidHeaderFieldName(method) || strings.ContainsAny(method, "*|") || len(method) > maxHeaderName {
				p.add(at.Child("methods").Index(j), text, "must be one method, such as GET; leave methods out to match all")
			}
			one.Methods = append(one.Methods, strings.ToUpper(method))
		}
		compiled = append(compiled, one)
	}
	return compiled
}

// parsePathPrefix decodes a prefix, and drops a slash at its end.
func parsePathPrefix(text string) (string, error) {
	if text = strings.TrimSpace(text); text == "" {
		return "", nil
	}
	prefix, err := url.PathUnescape(text)
	prefix = strings.TrimSuffix(prefix, "/")
	switch {
	case len(text) > maxPathPrefix:
		return "", fmt.Errorf("has %d bytes, and the limit is %d", len(text), maxPathPrefix)
	case text[0] != '/' || strings.ContainsAny(text, "?#"):
		return "", errors.New("must be a path such as /v1/models, with no host or query")
	case strings.Contains(text, "*"):
		return "", errors.New("has no wildcards: /v1 matches all that is beneath it")
	case err != nil || strings.ContainsFunc(prefix, unicode.IsControl) || strings.Contains(prefix, `\`):
		return "", errors.New("has a control character, a backslash, or a % without two hexadecimal digits")
	case slices.ContainsFunc(strings.Split(prefix, "/")[1:], func(segment string) bool { return segment == "" || segment == "." || segment == ".." }):
		return "", errors.New("cannot have //, or a segment that is . or two dots")
	}
	return prefix, nil
}

func (p *problems) injections(path *field.Path, injections []v1.HeaderInjection) (compiled []netpolicy.Injection) {
	for i, injection := range bounded(p, path, injections, maxInjections) {
		at := path.Index(i)
		domain := p.domain(at.Child("domain"), injection.Domain)
		switch {
		case domain == "*":
			p.add(at.Child("domain"), injection.Domain, "would send the headers to any server that the sandbox chooses: name a domain")
		case domain != "" && slices.ContainsFunc(compiled, func(earlier netpolicy.Injection) bool { return earlier.Domain == domain }):
			p.add(at.Child("domain"), injection.Domain, "is named twice: put its headers in one entry")
		}
		compiled = append(compiled, netpolicy.Injection{Domain: domain, Headers: p.headers(at.Child("headers"), injection.Headers, true)})
	}
	return compiled
}

// headers gives them their canonical names. No message holds a value.
func (p *problems) headers(path *field.Path, headers map[string]string, injected bool) map[string]string {
	if len(headers) == 0 || !p.within(path, len(headers), maxHeaders, "headers") {
		return nil
	}
	compiled := map[string]string{}
	for _, text := range slices.Sorted(maps.Keys(headers)) {
		name, value := textproto.CanonicalMIMEHeaderKey(strings.TrimSpace(text)), strings.Trim(headers[text], " \t")
		_, repeated := compiled[name]
		switch {
		case !httpguts.ValidHeaderFieldName(name) || len(name) > maxHeaderName:
			// A whole line may have been pasted as the name.
			if before, _, found := strings.Cut(text, ":"); found && before != "" {
				text = before + ":..."
			}
			p.add(path, text, fmt.Sprintf("must be a header's name, such as X-Api-Key, of at most %d characters", maxHeaderName))
		case repeated:
			p.add(path, text, "is named twice, since case makes no difference")
		case slices.Contains(proxysHeaders, name) && (injected || name == "Host" || name == "Transfer-Encoding" || name == "Trailer"):
			p.add(path, text, "says where a request goes or how it is carried, so no rule can use it")
		case !httpguts.ValidHeaderFieldValue(value):
			p.add(path.Key(text), hidden, "cannot contain a line break or another control character")
		case !p.within(path.Key(text), utf8.RuneCountInString(value), maxHeaderValue, "characters"):
		case injected:
			p.checkReferences(path.Key(text), value)
		case strings.Contains(value, placeholderStart):
			p.add(path.Key(text), hidden, "is compared as it stands, so it cannot refer to a secret")
		}
		compiled[name] = value
	}
	return compiled
}

func (p *problems) checkReferences(path *field.Path, value string) {
	rest, err := secretref.Expand(value, func(string) (string, error) { return " ", nil })
	if err != nil {
		first, _, _ := strings.Cut(err.Error(), "\n")
		p.add(path, hidden, first)
	} else if strings.Contains(strings.ToLower(rest), placeholderStart) {
		p.add(path, hidden, "has a placeholder other than ${e2b.secrets.NAME}, which is the only one that is filled in")
	}
}

// SendsSecrets is whether the rules give a secret to some server.
func SendsSecrets(network v1.SandboxNetwork) bool {
	var values []string
	if relay := network.EgressProxy; relay != nil {
		values = []string{relay.Username, relay.Password}
	}
	for _, injection := range network.Inject {
		values = slices.AppendSeq(values, maps.Values(injection.Headers))
	}
	return slices.ContainsFunc(values, func(value string) bool { return strings.Contains(value, placeholderStart) })
}
