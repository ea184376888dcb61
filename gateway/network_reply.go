package gateway

import (
	"cmp"
	"encoding/json"
	"regexp"
	"slices"
	"strconv"

	"k8s.io/apimachinery/pkg/api/resource"

	v1 "coppice.dev/coppice/apis/v1"
	"coppice.dev/coppice/internal/secretref"
)

// hiddenValue stands in replies for an injected value that may be a credential itself.
const hiddenValue = "[hidden]"

// ownNetwork is the sandbox's own rules, with those that it has from a snapshot.
func ownNetwork(object *v1.Sandbox) v1.SandboxNetwork {
	return object.Spec.Network.Over(object.Status.Network)
}

// networkOf shows no credential.
func networkOf(s *sandbox) networkOptions {
	network := ownNetwork(s.Sandbox)
	shown := networkOptions{
		AllowOut: network.AllowOut, DenyOut: network.DenyOut, DNSServers: network.DNSServers, HTTP: network.HTTP,
		AllowPublicTraffic: cmp.Or(network.AllowPublicTraffic, new(true)), HTTPSPorts: network.HTTPSPorts,
		Bandwidth: quantityText(network.Bandwidth), UploadBandwidth: quantityText(network.UploadBandwidth), DownloadBandwidth: quantityText(network.DownloadBandwidth),
		Rules: map[string][]networkRule{}, Publish: publishedOf(s.Sandbox),
	}
	if network.MaskRequestHost != "" {
		shown.MaskRequestHost = &network.MaskRequestHost
	}
	if proxy := network.EgressProxy; proxy != nil {
		if shown.EgressProxy = (&egressProxy{Address: proxy.Address, Username: proxy.Username}); proxy.TLS != nil {
			shown.EgressProxy.TLS = &proxyTLS{Enabled: true, ServerName: proxy.TLS.ServerName}
		}
	}
	for _, injection := range network.Inject {
		headers := map[string]string{}
		for name, value := range injection.Headers {
			headers[name] = shownValue(value)
		}
		if shown.Rules[injection.Domain] = []networkRule{}; len(headers) > 0 {
			shown.Rules[injection.Domain] = []networkRule{{transform{headers}}}
		}
	}
	return shown
}

// harmlessValue is references, which shownValue has made NULs, after an authentication scheme at most.
var harmlessValue = regexp.MustCompile(`^((?i:basic|bearer|token|bot|key|apikey|api-key) +)?\x00([ :]?\x00)*$`)

func shownValue(value string) string {
	shape, err := secretref.Expand(value, func(string) (string, error) { return "\x00", nil })
	if err != nil || !harmlessValue.MatchString(shape) {
		return hiddenValue
	}
	return value
}

func quantityText(quantity *resource.Quantity) json.RawMessage {
	if quantity == nil {
		return nil
	}
	// String writes to its receiver, which the cache shares.
	copied := quantity.DeepCopy()
	return json.RawMessage(strconv.Quote(copied.String()))
}

// publishedOf gives each port that is asked for the host's port that it has, if it has one.
func publishedOf(s *v1.Sandbox) []v1.PublishedPort {
	ports := []v1.PublishedPort{}
	for _, port := range s.Spec.Network.Publish {
		port.Protocol = protocolOf(port)
		if i := slices.IndexFunc(s.Status.Published, samePort(port)); i >= 0 && port.HostPort == 0 {
			port.HostPort = s.Status.Published[i].HostPort
		}
		ports = append(ports, port)
	}
	return ports
}

func protocolOf(port v1.PublishedPort) string {
	return cmp.Or(port.Protocol, v1.ProtocolTCP)
}

func samePort(port v1.PublishedPort) func(v1.PublishedPort) bool {
	return func(other v1.PublishedPort) bool {
		return other.Port == port.Port && protocolOf(other) == protocolOf(port)
	}
}
