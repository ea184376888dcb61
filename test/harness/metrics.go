package harness

import (
	"bytes"
	"context"
	"strings"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
)

// Metrics is one reading of /metrics.
type Metrics model.Vector

// Metrics reads /metrics.
func (d *Daemon) Metrics(ctx context.Context) (Metrics, error) {
	body, err := d.Get(ctx, "/metrics")
	if err != nil {
		return nil, err
	}
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	var metrics Metrics
	for _, family := range families {
		samples, err := expfmt.ExtractSamples(&expfmt.DecodeOptions{}, family)
		if err != nil {
			return nil, err
		}
		metrics = append(metrics, samples...)
	}
	return metrics, nil
}

// Select keeps the series with this name and these labels, each written as "label=value".
// A histogram's names end in _count, _sum and _bucket.
func (m Metrics) Select(name string, labels ...string) Metrics {
	var selected Metrics
	for _, sample := range m {
		matches := string(sample.Metric[model.MetricNameLabel]) == name
		for _, label := range labels {
			key, value, _ := strings.Cut(label, "=")
			matches = matches && string(sample.Metric[model.LabelName(key)]) == value
		}
		if matches {
			selected = append(selected, sample)
		}
	}
	return selected
}

// Sum adds up what Select keeps. It is 0 if that is nothing.
func (m Metrics) Sum(name string, labels ...string) float64 {
	var sum float64
	for _, sample := range m.Select(name, labels...) {
		sum += float64(sample.Value)
	}
	return sum
}
