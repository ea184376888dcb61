package gateway

import (
	"time"

	"github.com/gin-gonic/gin"
	"k8s.io/apimachinery/pkg/api/resource"

	"coppice.dev/coppice/internal/envd"
)

const (
	// clientID means nothing, but the Python SDK fails without it.
	clientID = "coppice"

	stateRunning = "running"
	statePaused  = "paused"

	mebibyte = 1 << 20
)

// neverEnds is the endAt of a sandbox without a timeout. SDKs require a date, and Python's end in 9999.
var neverEnds = time.Date(9999, time.January, 1, 0, 0, 0, 0, time.UTC)

type identity struct {
	SandboxID   string `json:"sandboxID"`
	TemplateID  string `json:"templateID"`
	Alias       string `json:"alias"`
	ClientID    string `json:"clientID"`
	EnvdVersion string `json:"envdVersion"`
}

type access struct {
	Domain          string `json:"domain"`
	EnvdAccessToken string `json:"envdAccessToken"`
}

// sandboxHandle answers create and connect.
type sandboxHandle struct {
	identity
	access
}

type listedSandbox struct {
	identity
	StartedAt    time.Time         `json:"startedAt"`
	EndAt        time.Time         `json:"endAt"`
	State        string            `json:"state"`
	CPUCount     int64             `json:"cpuCount"`
	MemoryMB     int64             `json:"memoryMB"`
	DiskSizeMB   int64             `json:"diskSizeMB"`
	Metadata     map[string]string `json:"metadata,omitempty"`
	VolumeMounts [0]struct{}       `json:"volumeMounts"`
}

type sandboxDetail struct {
	listedSandbox
	access
	SandboxIP           string          `json:"sandboxIP,omitempty"`
	AllowInternetAccess bool            `json:"allowInternetAccess"`
	Lifecycle           lifecycleDetail `json:"lifecycle"`
}

type lifecycleDetail struct {
	OnTimeout  string `json:"onTimeout"`
	AutoResume bool   `json:"autoResume"`
}

// reply writes a success. It returns no refusal, so that a handler can end with it.
func reply(c *gin.Context, code int, value any) *apiError {
	_ = writeJSON(c.Writer, code, value)
	return nil
}

func identityOf(s *sandbox) identity {
	return identity{SandboxID: s.id, TemplateID: s.Spec.Template, Alias: s.Spec.Template, ClientID: clientID, EnvdVersion: envd.Version}
}

func (g *Gateway) handleOf(s *sandbox) sandboxHandle {
	return sandboxHandle{identityOf(s), access{Domain: g.domain, EnvdAccessToken: s.token}}
}

func listingOf(s *sandbox) listedSandbox {
	end, limited := s.Deadline()
	if !limited {
		end = neverEnds
	}
	return listedSandbox{
		identity:   identityOf(s),
		StartedAt:  s.Status.StartedAt.UTC(),
		EndAt:      end.UTC(),
		State:      stateRunning,
		CPUCount:   wholeUnits(s.Status.Resources.CPU),
		MemoryMB:   wholeUnits(s.Status.Resources.Memory) / mebibyte,
		DiskSizeMB: wholeUnits(s.Status.Resources.Disk) / mebibyte,
		Metadata:   s.Spec.Metadata,
	}
}

func (g *Gateway) detailOf(s *sandbox) sandboxDetail {
	allowed := s.Spec.Network.AllowInternetAccess
	detail := sandboxDetail{
		listedSandbox:       listingOf(s),
		access:              g.handleOf(s).access,
		AllowInternetAccess: allowed == nil || *allowed,
		// Stop and Delete look alike to an E2B client.
		Lifecycle: lifecycleDetail{OnTimeout: "kill"},
	}
	if len(s.Status.Addresses) > 0 {
		detail.SandboxIP = s.Status.Addresses[0]
	}
	return detail
}

// wholeUnits rounds up, so half a core counts as one.
func wholeUnits(quantity *resource.Quantity) int64 {
	if quantity == nil {
		return 0
	}
	return quantity.Value()
}
