package v1

import (
	"cmp"

	"k8s.io/apimachinery/pkg/api/resource"
)

// The protocols that rules and published ports name.
const (
	ProtocolTCP  = "TCP"
	ProtocolUDP  = "UDP"
	ProtocolICMP = "ICMP"
)

// Condition reasons of network rules.
const (
	// ReasonInForce marks a NetworkPolicy whose rules hold for every sandbox that it selects.
	ReasonInForce = "InForce"
	// ReasonRulesNotApplied means that a sandbox's rules cannot be put in force, so all its outbound traffic is refused.
	ReasonRulesNotApplied = "RulesNotApplied"
	// ReasonAdopting means that the daemon has just started, and has yet to take up every sandbox.
	ReasonAdopting = "Adopting"
	// ReasonPortUnavailable means that a port cannot be published on the host.
	ReasonPortUnavailable = "PortUnavailable"
)

// SandboxNetwork is the sandbox's own network rules. They narrow what NetworkPolicies permit, and never widen it.
type SandboxNetwork struct {
	// AllowInternetAccess set to false refuses every connection and DNS query that the sandbox
	// makes, except those that allowOut names. Commands, files and ports still work. The default is true.
	// +optional
	AllowInternetAccess *bool `json:"allowInternetAccess,omitempty"`

	// AllowOut lists addresses, CIDRs, domains and *.domains that pass whatever denyOut says.
	// It is a list of at most 4096 strings.
	// ---
	// Admission checks it, in far less time than a schema would.
	// +kubebuilder:validation:Schemaless
	// +kubebuilder:pruning:PreserveUnknownFields
	// +optional
	AllowOut []string `json:"allowOut,omitempty"`

	// DenyOut lists addresses and CIDRs to refuse. 0.0.0.0/0 stands for all, IPv6 included.
	// It is a list of at most 4096 strings.
	// ---
	// Admission checks it, in far less time than a schema would.
	// +kubebuilder:validation:Schemaless
	// +kubebuilder:pruning:PreserveUnknownFields
	// +optional
	DenyOut []string `json:"denyOut,omitempty"`

	// HTTP limits the requests to some domains. It grants no access.
	// +kubebuilder:validation:MaxItems=32
	// +listType=atomic
	// +optional
	HTTP []HTTPRule `json:"http,omitempty"`

	// Inject sets headers on HTTPS requests, outside the sandbox. It grants no access.
	// +kubebuilder:validation:MaxItems=10
	// +listType=atomic
	// +optional
	Inject []HeaderInjection `json:"inject,omitempty"`

	// EgressProxy carries every TCP connection that the rules allow. Other protocols are then refused.
	// +optional
	EgressProxy *EgressProxy `json:"egressProxy,omitempty"`

	// DNSServers are asked in place of the host's. Each is an address, with a port if it is not 53.
	// +kubebuilder:validation:MaxItems=10
	// +listType=atomic
	// +optional
	DNSServers []string `json:"dnsServers,omitempty"`

	// Inherit set to false drops the snapshot's values of all the fields above. The default is true,
	// but an imported snapshot's rules that send secrets need it written out.
	// +optional
	Inherit *bool `json:"inherit,omitempty"`

	Bandwidths `json:",inline"`

	// AllowPublicTraffic set to false makes requests to the sandbox's ports need its traffic token
	// or a preview URL. The default is true.
	// +optional
	AllowPublicTraffic *bool `json:"allowPublicTraffic,omitempty"`

	// MaskRequestHost replaces the Host header of requests to the sandbox's ports. ${PORT} is filled in.
	// +kubebuilder:validation:MaxLength=300
	// +optional
	MaskRequestHost string `json:"maskRequestHost,omitempty"`

	// HTTPSPorts are the sandbox's ports that speak TLS. Their certificates are not verified.
	// +kubebuilder:validation:MaxItems=128
	// +listType=atomic
	// +optional
	HTTPSPorts []int32 `json:"httpsPorts,omitempty"`

	// Publish opens raw ports of the sandbox on the host's addresses, to anyone. No fork inherits them.
	// +kubebuilder:validation:MaxItems=16
	// +listType=atomic
	// +optional
	Publish []PublishedPort `json:"publish,omitempty"`
}

// Over returns these rules with what they leave unset taken from a snapshot's.
// allowInternetAccess replaces both lists too. denyOut also drops allowOut, which would beat it.
func (n SandboxNetwork) Over(inherited SandboxNetwork) SandboxNetwork {
	if n.Inherit == nil || *n.Inherit {
		if n.AllowInternetAccess == nil {
			if n.AllowInternetAccess = inherited.AllowInternetAccess; len(n.DenyOut) == 0 {
				n.AllowOut, n.DenyOut = orList(n.AllowOut, inherited.AllowOut), inherited.DenyOut
			}
		}
		n.HTTP, n.Inject, n.DNSServers = orList(n.HTTP, inherited.HTTP), orList(n.Inject, inherited.Inject), orList(n.DNSServers, inherited.DNSServers)
		n.EgressProxy = cmp.Or(n.EgressProxy, inherited.EgressProxy)
	}
	if n.Bandwidths == (Bandwidths{}) {
		n.Bandwidths = inherited.Bandwidths
	}
	n.Inherit = nil
	n.AllowPublicTraffic = cmp.Or(n.AllowPublicTraffic, inherited.AllowPublicTraffic)
	n.MaskRequestHost = cmp.Or(n.MaskRequestHost, inherited.MaskRequestHost)
	n.HTTPSPorts = orList(n.HTTPSPorts, inherited.HTTPSPorts)
	return n
}

func orList[T any](own, inherited []T) []T {
	if len(own) > 0 {
		return own
	}
	return inherited
}

// Bandwidths limit each sandbox, in bits a second, such as 100M. Of several limits the lowest holds.
type Bandwidths struct {
	// Bandwidth limits each direction, in bits a second, such as 100M.
	// +optional
	Bandwidth *resource.Quantity `json:"bandwidth,omitempty"`

	// UploadBandwidth limits what the sandbox sends, in place of bandwidth.
	// +optional
	UploadBandwidth *resource.Quantity `json:"uploadBandwidth,omitempty"`

	// DownloadBandwidth limits what the sandbox receives, in place of bandwidth.
	// +optional
	DownloadBandwidth *resource.Quantity `json:"downloadBandwidth,omitempty"`
}

// HTTPRule limits the HTTP and HTTPS requests to a domain. A request must pass every rule for its domain.
type HTTPRule struct {
	// Domain is a name, or *.name for every name beneath it.
	Domain string `json:"domain"`

	// Allow, unless it is empty, refuses each request that matches none of its entries.
	// +kubebuilder:validation:MaxItems=64
	// +listType=atomic
	// +optional
	Allow []HTTPMatch `json:"allow,omitempty"`

	// Deny refuses each request that matches one of its entries, whatever allow says.
	// +kubebuilder:validation:MaxItems=64
	// +listType=atomic
	// +optional
	Deny []HTTPMatch `json:"deny,omitempty"`
}

// HTTPMatch matches the requests for which all that it sets holds.
type HTTPMatch struct {
	// Methods are such as GET and POST.
	// +kubebuilder:validation:MaxItems=16
	// +listType=atomic
	// +nullable
	// +optional
	Methods []string `json:"methods,omitempty"`

	// PathPrefix matches whole segments: /v1 matches /v1 and /v1/models, and not /v10.
	// +kubebuilder:validation:MaxLength=1024
	// +nullable
	// +optional
	PathPrefix string `json:"pathPrefix,omitempty"`

	// Headers must each have exactly this value, or with * any value.
	// +kubebuilder:validation:MaxProperties=20
	// +optional
	Headers map[string]string `json:"headers,omitempty"`
}

// HeaderInjection replaces headers of the HTTPS requests to a domain. An exact name beats the longest wildcard.
type HeaderInjection struct {
	// Domain is a name, or *.name for every name beneath it.
	Domain string `json:"domain"`

	// Headers are set on each request. In a value, ${e2b.secrets.NAME} stands for that secret.
	// +kubebuilder:validation:MaxProperties=20
	Headers map[string]string `json:"headers"`
}

// EgressProxy is a SOCKS5 server.
type EgressProxy struct {
	// Address is a host and a port.
	// +kubebuilder:validation:MaxLength=300
	Address string `json:"address"`

	// Username is sent to the server. ${e2b.secrets.NAME} stands for that secret.
	// +kubebuilder:validation:MaxLength=255
	// +optional
	Username string `json:"username,omitempty"`

	// Password is sent to the server. ${e2b.secrets.NAME} stands for that secret.
	// +kubebuilder:validation:MaxLength=255
	// +optional
	Password string `json:"password,omitempty"`

	// TLS, if it is set, wraps the connection to the server.
	// +optional
	TLS *ProxyTLS `json:"tls,omitempty"`
}

// ProxyTLS says how a SOCKS5 server's certificate is verified.
type ProxyTLS struct {
	// ServerName is the name that the certificate must have. The default is the address's host.
	// +kubebuilder:validation:MaxLength=253
	// +optional
	ServerName string `json:"serverName,omitempty"`

	// CACert holds the PEM certificates to trust, in place of the host's.
	// +kubebuilder:validation:MaxLength=16384
	// +optional
	CACert string `json:"caCert,omitempty"`
}

// PublishedPort is a raw port of a sandbox on the host's addresses.
type PublishedPort struct {
	// Port is the sandbox's. Its server must listen on the sandbox's address, and not only on loopback.
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=65535
	Port int32 `json:"port"`

	// Protocol is TCP (the default) or UDP.
	// +kubebuilder:validation:Enum=TCP;UDP
	// +optional
	Protocol string `json:"protocol,omitempty"`

	// HostPort must lie in the daemon's --publish-ports. Without it a free one is chosen, which status shows.
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=65535
	// +optional
	HostPort int32 `json:"hostPort,omitempty"`
}
