package egress

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"

	"coppice.dev/coppice/internal/netpolicy"
)

// Many frameworks take the method from one of these.
var methodOverrides = []string{"X-Http-Method-Override", "X-Http-Method", "X-Method-Override"}

// judgeRequest returns the HTTP rule against a request, if there is one. Servers differ in how they
// read a request, so an entry denies if it matches any reading, and allows only if it matches all.
func judgeRequest(policy *netpolicy.Policy, name string, r *http.Request) string {
	if !isRuled(policy, name) {
		return ""
	}
	methods, path := methodsOf(r), readPath(cmp.Or(r.URL.EscapedPath(), "/"))
	hasPrefix := func(match netpolicy.HTTPMatch) bool { return strings.Trim(match.PathPrefix, "/") != "" }
	for _, rule := range policy.HTTP {
		if !rule.Domain.Matches(name) {
			continue
		}
		if upgrade := r.Header.Get("Upgrade"); upgrade != "" && !strings.EqualFold(upgrade, "websocket") && !upgradesToHTTP(upgrade) {
			return rule.Name + " allows no upgrade but to WebSocket"
		}
		if path.climbs && (slices.ContainsFunc(rule.Allow, hasPrefix) || slices.ContainsFunc(rule.Deny, hasPrefix)) {
			return rule.Name + ` has a pathPrefix, and so refuses a path with ".." or with many layers of escapes`
		}
		for i, match := range rule.Deny {
			if mayMatch(match, r, methods, path) {
				return fmt.Sprintf("%s.deny[%d]", rule.Name, i)
			}
		}
		for _, method := range methods {
			if len(rule.Allow) > 0 && !slices.ContainsFunc(rule.Allow, func(match netpolicy.HTTPMatch) bool { return surelyMatches(match, r, method, path) }) {
				return rule.Name + ".allow has no entry that matches"
			}
		}
	}
	return ""
}

func methodsOf(r *http.Request) []string {
	methods := []string{r.Method}
	for _, name := range methodOverrides {
		for _, value := range valuesOf(r, name) {
			for method := range strings.SplitSeq(value, ",") {
				methods = append(methods, strings.ToUpper(strings.TrimSpace(method)))
			}
		}
	}
	slices.Sort(methods)
	return slices.Compact(methods)
}

// sameHeader allows for CGI and its heirs, to which a hyphen and an underscore are alike.
func sameHeader(a, b string) bool {
	return len(a) == len(b) && strings.EqualFold(strings.ReplaceAll(a, "_", "-"), strings.ReplaceAll(b, "_", "-"))
}

func valuesOf(r *http.Request, name string) (values []string) {
	if strings.EqualFold(name, "Host") {
		return []string{r.Host}
	}
	for sent, some := range r.Header {
		if sameHeader(sent, name) {
			values = append(values, some...)
		}
	}
	return values
}

func mayMatch(match netpolicy.HTTPMatch, r *http.Request, methods []string, path pathReadings) bool {
	isNamed := func(method string) bool {
		return slices.ContainsFunc(match.Methods, func(listed string) bool { return strings.EqualFold(listed, method) })
	}
	if len(match.Methods) > 0 && !slices.ContainsFunc(methods, isNamed) || !path.mayStartWith(match.PathPrefix) {
		return false
	}
	for name, wanted := range match.Headers {
		values := valuesOf(r, name)
		if len(values) == 0 || wanted != "*" && !mayHold(values, wanted) {
			return false
		}
	}
	return true
}

// mayHold allows for a server that splits a header at commas, or joins repeated ones.
func mayHold(values []string, wanted string) bool {
	items := func(list string) string {
		parts := strings.Split(strings.ToLower(list), ",")
		for i, part := range parts {
			parts[i] = strings.TrimSpace(part)
		}
		return "," + strings.Join(parts, ",") + ","
	}
	return strings.Contains(items(strings.Join(values, ",")), items(wanted))
}

func surelyMatches(match netpolicy.HTTPMatch, r *http.Request, method string, path pathReadings) bool {
	if len(match.Methods) > 0 && !slices.Contains(match.Methods, method) || !path.surelyStartsWith(match.PathPrefix) {
		return false
	}
	for name, wanted := range match.Headers {
		// A header that Connection names is taken off before the server sees it.
		dropped := !strings.EqualFold(name, "Upgrade") && httpguts.HeaderValuesContainsToken(r.Header["Connection"], name)
		sent := strings.EqualFold(name, "Host") || len(r.Header.Values(name)) > 0
		if dropped || !sent || wanted != "*" && slices.ContainsFunc(valuesOf(r, name), func(value string) bool { return value != wanted }) {
			return false
		}
	}
	return true
}
