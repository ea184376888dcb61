package gateway

import (
	"encoding/json"
	"regexp"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"

	v1 "coppice.dev/coppice/apis/v1"
)

// countedLimits are limits in the units of E2B's replies.
type countedLimits struct {
	CPUCount   json.RawMessage `json:"cpuCount"`
	MemoryMB   json.RawMessage `json:"memoryMB"`
	DiskSizeMB json.RawMessage `json:"diskSizeMB"`
}

// limitsRequest also takes quantities, as a Sandbox's spec has them.
type limitsRequest struct {
	countedLimits
	CPU       json.RawMessage `json:"cpu"`
	Memory    json.RawMessage `json:"memory"`
	Disk      json.RawMessage `json:"disk"`
	Processes *int32          `json:"processes"`
}

// plainQuantity leaves out exponents: to parse 1e999999999 would take minutes.
var plainQuantity = regexp.MustCompile(`^[0-9.]{1,20}(m|k|Ki|[MGT]i?)?$`)

// resources reads a create's limits, which are at the top of the request or in "limits".
func (o sandboxOptions) resources() (v1.Resources, *apiError) {
	top, refusal := limitsRequest{countedLimits: o.countedLimits}.over(v1.Resources{})
	if refusal != nil || !isGiven(o.Limits) {
		return top, refusal
	}
	if top != (v1.Resources{}) {
		return top, badRequest("give cpuCount, memoryMB and diskSizeMB inside limits or beside it, not both")
	}
	var nested limitsRequest
	if refusal = decodeStrictly("limits", o.Limits, &nested); refusal != nil {
		return top, refusal
	}
	return nested.over(top)
}

// over returns the limits that the request gives, and the others from before.
func (r limitsRequest) over(limits v1.Resources) (v1.Resources, *apiError) {
	for _, limit := range []struct {
		into                      **resource.Quantity
		count, quantity           json.RawMessage
		countName, name, unit, eg string
	}{
		{&limits.CPU, r.CPUCount, r.CPU, "cpuCount", "cpu", "", "2, 0.5 or 500m"},
		{&limits.Memory, r.MemoryMB, r.Memory, "memoryMB", "memory", "Mi", "512Mi or 2Gi"},
		{&limits.Disk, r.DiskSizeMB, r.Disk, "diskSizeMB", "disk", "Mi", "512Mi or 10Gi"},
	} {
		name, given, unit, wanted := limit.name, limit.quantity, "", "a quantity such as "+limit.eg
		switch {
		case isGiven(limit.count) && isGiven(limit.quantity):
			return limits, badRequest("give %s or %s, not both", limit.countName, limit.name)
		case isGiven(limit.count):
			name, given, unit, wanted = limit.countName, limit.count, limit.unit, "a positive number"
		case !isGiven(given):
			continue
		}
		text := strings.Trim(string(given), `"`) + unit
		if !plainQuantity.MatchString(text) {
			text = ""
		}
		quantity, err := resource.ParseQuantity(text)
		if err != nil {
			return limits, badRequest("%s: expected %s, found %.64s", name, wanted, given)
		}
		*limit.into = &quantity
	}
	if r.Processes != nil {
		limits.Processes = r.Processes
	}
	return limits, nil
}
