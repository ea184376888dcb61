package gateway

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"

	v1 "coppice.dev/coppice/apis/v1"
)

// networkOptions are E2B's network settings, then Coppice's own. Requests and replies spell them alike.
// Admission judges the values, so that every writer meets the same rules.
type networkOptions struct {
	AllowOut           []string                 `json:"allowOut,omitempty"`
	DenyOut            []string                 `json:"denyOut,omitempty"`
	Rules              map[string][]networkRule `json:"rules,omitempty"`
	EgressProxy        *egressProxy             `json:"egressProxy,omitempty"`
	DNSServers         []string                 `json:"dnsServers,omitempty"`
	AllowPublicTraffic *bool                    `json:"allowPublicTraffic,omitempty"`
	MaskRequestHost    *string                  `json:"maskRequestHost,omitempty"`
	HTTPSPorts         []int32                  `json:"httpsPorts,omitempty"`

	HTTP              []v1.HTTPRule      `json:"http,omitempty"`
	Bandwidth         json.RawMessage    `json:"bandwidth,omitempty"`
	UploadBandwidth   json.RawMessage    `json:"uploadBandwidth,omitempty"`
	DownloadBandwidth json.RawMessage    `json:"downloadBandwidth,omitempty"`
	Publish           []v1.PublishedPort `json:"publish,omitempty"`
}

type networkRule struct {
	Transform transform `json:"transform,omitzero"`
}

type transform struct {
	Headers map[string]string `json:"headers,omitempty"`
}

type egressProxy struct {
	Address  string    `json:"address"`
	Username string    `json:"username,omitempty"`
	Password string    `json:"password,omitempty"`
	TLS      *proxyTLS `json:"tls,omitempty"`
}

type proxyTLS struct {
	Enabled    bool   `json:"enabled"`
	ServerName string `json:"serverName,omitempty"`
	CACert     string `json:"caCert,omitempty"`
}

// internetOptions may stand among networkOptions or, in a create, outside them.
type internetOptions struct {
	AllowInternetAccess *bool `json:"allow_internet_access"`
	AirGapped           *bool `json:"air_gapped"`
}

// misplacedNetworkOptions are those of a create that belong in its network, or are misspelt. Ignoring one would leave the sandbox open.
type misplacedNetworkOptions struct {
	AllowOut           any `json:"allowOut"`
	DenyOut            any `json:"denyOut"`
	Rules              any `json:"rules"`
	EgressProxy        any `json:"egressProxy"`
	DNSServers         any `json:"dnsServers"`
	AllowPublicTraffic any `json:"allowPublicTraffic"`
	MaskRequestHost    any `json:"maskRequestHost"`
	HTTPSPorts         any `json:"httpsPorts"`
	HTTP               any `json:"http"`
	Bandwidth          any `json:"bandwidth"`
	UploadBandwidth    any `json:"uploadBandwidth"`
	DownloadBandwidth  any `json:"downloadBandwidth"`
	Publish            any `json:"publish"`
	// MisspeltInternetAccess is how replies spell it.
	MisspeltInternetAccess any `json:"allowInternetAccess"`
	MisspeltAirGapped      any `json:"airGapped"`
}

func (o misplacedNetworkOptions) mistake() *apiError {
	switch {
	case o.MisspeltInternetAccess != nil:
		return badRequest("in a request, allowInternetAccess is spelt allow_internet_access")
	case o.MisspeltAirGapped != nil:
		return badRequest("airGapped is spelt air_gapped")
	case o != misplacedNetworkOptions{}:
		return badRequest(`rules for traffic, such as allowOut, denyOut, rules, http, dnsServers and bandwidth, belong in network, as in {"network": {"denyOut": ["0.0.0.0/0"]}}`)
	}
	return nil
}

// network reads the rules that a create or a fork asks for.
func (o sandboxOptions) network() (v1.SandboxNetwork, *apiError) {
	if refusal := o.mistake(); refusal != nil {
		return v1.SandboxNetwork{}, refusal
	}
	var inner networkRequest
	if isGiven(o.Network) {
		if refusal := inner.decode("network", o.Network); refusal != nil {
			return v1.SandboxNetwork{}, refusal
		}
	}
	outer := o.internetOptions
	if differ(inner.AirGapped, outer.AirGapped) || differ(inner.AllowInternetAccess, outer.AllowInternetAccess) {
		return v1.SandboxNetwork{}, badRequest("air_gapped or allow_internet_access has one value in network and another beside it: give it once")
	}
	outer.AirGapped, outer.AllowInternetAccess = cmp.Or(outer.AirGapped, inner.AirGapped), cmp.Or(outer.AllowInternetAccess, inner.AllowInternetAccess)
	return networkRequest{inner.networkOptions, outer}.spec("network.")
}

func differ(a, b *bool) bool {
	return a != nil && b != nil && *a != *b
}

// networkRequest is the network of a create, or the body of an update.
type networkRequest struct {
	networkOptions
	internetOptions
}

var networkKeys = []string{
	"allowOut", "denyOut", "rules", "egressProxy", "dnsServers", "allowPublicTraffic", "maskRequestHost", "httpsPorts",
	"allow_internet_access", "air_gapped", "http", "bandwidth", "uploadBandwidth", "downloadBandwidth", "publish",
}

// decode refuses an unknown key unless it is empty, since ignoring a rule would leave a sandbox more open than its owner thinks.
func (r *networkRequest) decode(field string, text json.RawMessage) *apiError {
	var given map[string]json.RawMessage
	if refusal := decodeStrictly(field, text, &given); refusal != nil {
		return refusal
	}
	for _, key := range slices.Sorted(maps.Keys(given)) {
		switch {
		case slices.Contains(networkKeys, key):
		case slices.Contains([]string{"null", "[]", "{}", `""`}, string(given[key])):
			delete(given, key)
		default:
			return badRequest("%.100s is not an option: there are %s", strings.TrimPrefix(field+"."+key, "."), strings.Join(networkKeys, ", "))
		}
	}
	text, _ = json.Marshal(given) // It has just been decoded.
	return decodeStrictly(field, text, r)
}

// spec holds only what the request gives. The prefix is what the request has before an option's name.
func (r networkRequest) spec(prefix string) (v1.SandboxNetwork, *apiError) {
	network := v1.SandboxNetwork{
		AllowInternetAccess: r.AllowInternetAccess, AllowOut: r.AllowOut, DenyOut: r.DenyOut, HTTP: r.HTTP, DNSServers: r.DNSServers,
		AllowPublicTraffic: r.AllowPublicTraffic, HTTPSPorts: r.HTTPSPorts,
	}
	if r.MaskRequestHost != nil {
		network.MaskRequestHost = *r.MaskRequestHost
	}
	for _, port := range r.Publish {
		port.Protocol = strings.ToUpper(port.Protocol)
		network.Publish = append(network.Publish, port)
	}
	var refusals [6]*apiError
	network.Inject, refusals[0] = injectionsFrom(prefix+"rules", r.Rules)
	network.EgressProxy, refusals[1] = r.EgressProxy.spec(prefix + "egressProxy")
	network.Bandwidth, refusals[2] = bandwidthFrom(prefix+"bandwidth", r.Bandwidth)
	network.UploadBandwidth, refusals[3] = bandwidthFrom(prefix+"uploadBandwidth", r.UploadBandwidth)
	network.DownloadBandwidth, refusals[4] = bandwidthFrom(prefix+"downloadBandwidth", r.DownloadBandwidth)
	if r.isAirGapped() {
		refusals[5] = r.contradictsAirGap(prefix)
		network.AllowInternetAccess, network.Inherit = new(false), new(false)
	} else if r.AirGapped != nil && network.AllowInternetAccess == nil {
		network.AllowInternetAccess = new(true)
	}
	return network, cmp.Or(refusals[:]...)
}

func (o internetOptions) isAirGapped() bool {
	return o.AirGapped != nil && *o.AirGapped
}

func (r networkRequest) contradictsAirGap(prefix string) *apiError {
	var asked []string
	for name, isAsked := range map[string]bool{
		"allow_internet_access: true": r.AllowInternetAccess != nil && *r.AllowInternetAccess,
		prefix + "allowOut":           len(r.AllowOut) > 0,
		prefix + "rules":              len(r.Rules) > 0,
		prefix + "egressProxy":        r.EgressProxy != nil,
		prefix + "dnsServers":         len(r.DNSServers) > 0,
		prefix + "http":               len(r.HTTP) > 0,
		prefix + "publish":            len(r.Publish) > 0,
	} {
		if isAsked {
			asked = append(asked, name)
		}
	}
	if len(asked) == 0 {
		return nil
	}
	slices.Sort(asked)
	return badRequest("air_gapped allows no traffic at all, so it does not go with %s", strings.Join(asked, ", "))
}

// injectionsFrom keeps a domain without headers, since its exact name beats a wildcard's.
func injectionsFrom(field string, rules map[string][]networkRule) (injections []v1.HeaderInjection, refusal *apiError) {
	for _, domain := range slices.Sorted(maps.Keys(rules)) {
		if len(rules[domain]) > 1 {
			return nil, badRequest("%s[%.260q] has %d rules, and the limit is 1: put all its headers in one transform", field, domain, len(rules[domain]))
		}
		injection := v1.HeaderInjection{Domain: domain, Headers: map[string]string{}}
		for _, rule := range rules[domain] {
			maps.Copy(injection.Headers, rule.Transform.Headers)
		}
		injections = append(injections, injection)
	}
	return injections, nil
}

func (p *egressProxy) spec(field string) (*v1.EgressProxy, *apiError) {
	if p == nil || *p == (egressProxy{}) {
		return nil, nil
	}
	proxy := &v1.EgressProxy{Address: p.Address, Username: p.Username, Password: p.Password}
	switch {
	case p.TLS == nil || *p.TLS == proxyTLS{}:
	case !p.TLS.Enabled:
		return nil, badRequest("%s.tls: serverName and caCert need enabled: true", field)
	default:
		proxy.TLS = &v1.ProxyTLS{ServerName: p.TLS.ServerName, CACert: p.TLS.CACert}
	}
	return proxy, nil
}

// bandwidthShape has no exponent, since a hostile quantity can take minutes to parse.
var bandwidthShape = regexp.MustCompile(`^[0-9]{1,15}(\.[0-9]{1,9})?(k|[MGT]|[KMGT]i)?$`)

func bandwidthFrom(field string, text json.RawMessage) (*resource.Quantity, *apiError) {
	if !isGiven(text) {
		return nil, nil
	}
	written := strings.TrimSpace(strings.Trim(string(text), `"`))
	if !bandwidthShape.MatchString(written) {
		return nil, badRequest(`%s: expected bits a second, as a number or a text such as "500k" or "100M", found %.64s`, field, text)
	}
	return new(resource.MustParse(written)), nil
}

var networkField = regexp.MustCompile(`spec\.network\.(allowInternetAccess|inject(?:\[(\d+)\](\.domain|\.headers)?)?)?`)

// spellNetwork makes a refusal name the fields of spec.network as the request did that asked for them.
func spellNetwork(refusal *apiError, prefix string, asked v1.SandboxNetwork) *apiError {
	if refusal == nil || !networkField.MatchString(refusal.Message) {
		return refusal
	}
	spelt := *refusal
	spelt.Message = networkField.ReplaceAllStringFunc(refusal.Message, func(field string) string {
		parts := networkField.FindStringSubmatch(field)
		index, err := strconv.Atoi(parts[2])
		switch {
		case parts[1] == "":
			return prefix
		case parts[1] == "allowInternetAccess":
			return "allow_internet_access"
		case err != nil || index >= len(asked.Inject):
			return prefix + "rules"
		case parts[3] == ".headers":
			return fmt.Sprintf("%srules[%.260q][0].transform.headers", prefix, asked.Inject[index].Domain)
		}
		return fmt.Sprintf("%srules[%.260q]", prefix, asked.Inject[index].Domain)
	})
	return &spelt
}
