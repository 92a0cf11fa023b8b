package fencing

import (
	"errors"
	"fmt"
	"math"
	"strings"
	"unicode"
	"unicode/utf8"
)

const (
	maxMetrics         = 64
	maxMetricNameBytes = 200
)

// Description is what a trainer says of a checkpoint as it commits it. It is in the record that
// makes the checkpoint live, so whoever prunes, and whenever, keeps what it asks to be kept.
type Description struct {
	// NoResume says that it is never a resume point, as an exported model is not. It does not count among the newest.
	NoResume bool `json:"noResume,omitempty"`
	// Step is the training step at which it was saved, or zero if that is not known.
	Step int64 `json:"step,omitempty"`
	// Metrics are what the trainer measured of it, by name.
	Metrics map[string]float64 `json:"metrics,omitempty"`
	// Permanent says that it is never pruned.
	Permanent bool `json:"permanent,omitempty"`
	// Best, unless zero, keeps it for as long as it is among the best by one of its metrics.
	Best Best `json:"best,omitzero"`
}

// Best ranks a checkpoint against those that name the same metric and direction.
type Best struct {
	Metric string `json:"metric"`
	// Highest says that a higher value is better.
	Highest bool `json:"highest,omitempty"`
	// Keep is how many stay. The newest checkpoint's number counts.
	Keep int `json:"keep"`
}

// Validate reports what is wrong with d.
func (d Description) Validate() error {
	for name, value := range d.Metrics {
		if name == "" || len(name) > maxMetricNameBytes || !utf8.ValidString(name) || strings.ContainsFunc(name, unicode.IsControl) {
			return fmt.Errorf("%.80q cannot name a metric: use 1 to %d bytes of plain text", name, maxMetricNameBytes)
		}
		if math.IsNaN(value) || math.IsInf(value, 0) {
			return fmt.Errorf("the metric %q is %v; leave out a value that is not finite", name, value)
		}
	}
	switch _, measured := d.Metrics[d.Best.Metric]; {
	case d.Step < 0:
		return fmt.Errorf("a step cannot be negative, as %d is", d.Step)
	case len(d.Metrics) > maxMetrics:
		return fmt.Errorf("a checkpoint has at most %d metrics, not %d", maxMetrics, len(d.Metrics))
	case d.Best == Best{}:
		return nil
	case !measured:
		return fmt.Errorf("the best are to be kept by the metric %.80q, but it has no value", d.Best.Metric)
	case d.Best.Keep < 1:
		return errors.New("at least 1 of the best checkpoints must be kept")
	}
	return nil
}
