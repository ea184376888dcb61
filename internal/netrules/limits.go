package netrules

import (
	"cmp"
	"fmt"

	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/validation/field"

	v1 "coppice.dev/coppice/apis/v1"
)

// The range of a bandwidth, in bits a second.
var (
	LeastBandwidth = resource.MustParse("10k")
	MostBandwidth  = resource.MustParse("100G")
)

// Limits are in bits a second. 0 is no limit.
type Limits struct {
	Upload, Download int64
}

// And returns the lower limit in each direction.
func (l Limits) And(other Limits) Limits {
	lower := func(a, b int64) int64 { return min(cmp.Or(a, b), cmp.Or(b, a)) }
	return Limits{Upload: lower(l.Upload, other.Upload), Download: lower(l.Download, other.Download)}
}

func (p *problems) limits(path *field.Path, bandwidths v1.Bandwidths) Limits {
	rate := func(name string, asked *resource.Quantity) int64 {
		if asked == nil {
			return 0
		}
		// Comparing can change a quantity's form.
		quantity := asked.DeepCopy()
		if quantity.Cmp(LeastBandwidth) < 0 || quantity.Cmp(MostBandwidth) > 0 {
			p.add(path.Child(name), quantity.String(), fmt.Sprintf("must be between %s and %s bits a second", new(LeastBandwidth), new(MostBandwidth)))
		}
		return quantity.Value()
	}
	both := rate("bandwidth", bandwidths.Bandwidth)
	return Limits{
		Upload:   cmp.Or(rate("uploadBandwidth", bandwidths.UploadBandwidth), both),
		Download: cmp.Or(rate("downloadBandwidth", bandwidths.DownloadBandwidth), both),
	}
}
