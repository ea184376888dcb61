package netrules

import (
	"cmp"
	"math"
	"net"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"
	"k8s.io/apimachinery/pkg/util/validation/field"

	v1 "coppice.dev/coppice/apis/v1"
)

const (
	maxMaskBytes  = 300
	maxHTTPSPorts = 128
	maxPublished  = 16
	// agentPort is the one by which SDKs mean the agent.
	agentPort = 49983

	portAdvice = "must be a port from 1 to 65535"
)

func (p *problems) checkInbound(path *field.Path, network v1.SandboxNetwork) {
	if mask := network.MaskRequestHost; mask != "" && (len(mask) > maxMaskBytes || !isHostHeader(strings.ReplaceAll(mask, "${PORT}", "80"))) {
		p.add(path.Child("maskRequestHost"), withoutCredentials(mask), "must be a host in ASCII, with a port if need be, such as localhost:${PORT}")
	}
	for i, port := range bounded(p, path.Child("httpsPorts"), network.HTTPSPorts, maxHTTPSPorts) {
		switch at := path.Child("httpsPorts").Index(i); {
		case port < 1 || port > math.MaxUint16:
			p.add(at, port, portAdvice)
		case port == agentPort:
			p.add(at, port, "is the agent's, which does not speak TLS")
		case slices.Contains(network.HTTPSPorts[:i], port):
			p.add(at, port, "is named twice")
		}
	}
	for i, port := range bounded(p, path.Child("publish"), network.Publish, maxPublished) {
		p.checkPublished(path.Child("publish").Index(i), port, network.Publish[:i])
	}
}

func isHostHeader(text string) bool {
	host, port, err := net.SplitHostPort(text)
	if err != nil {
		host, port, err = net.SplitHostPort(text + ":80")
	}
	_, ok := parseHost(host)
	return err == nil && ok && isPort(port) && httpguts.ValidHostHeader(text)
}

func (p *problems) checkPublished(path *field.Path, port v1.PublishedPort, earlier []v1.PublishedPort) {
	if port.Port < 1 || port.Port > math.MaxUint16 {
		p.add(path.Child("port"), port.Port, portAdvice)
	}
	if port.HostPort < 0 || port.HostPort > math.MaxUint16 {
		p.add(path.Child("hostPort"), port.HostPort, portAdvice)
	}
	for _, other := range earlier {
		switch {
		case cmp.Or(other.Protocol, v1.ProtocolTCP) != cmp.Or(port.Protocol, v1.ProtocolTCP):
		case other.Port == port.Port:
			p.add(path.Child("port"), port.Port, "is published twice")
		case other.HostPort == port.HostPort && port.HostPort != 0:
			p.add(path.Child("hostPort"), port.HostPort, "is asked for twice")
		}
	}
}
