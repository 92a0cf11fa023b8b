package ledger

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strconv"

	"github.com/gpufence/gpufence/fencing"
)

// This file is which checkpoints stay. Each function is pure.

var (
	exportName = regexp.MustCompile(`^export($|[-.])`)
	// stepInName passes over the .2 with which a name is used again.
	stepInName = regexp.MustCompile(`([0-9]+)(\.[0-9]+)?$`)
)

// describe completes a commit's description, and refuses one that the store could not honour.
func (r Record) describe(name string, opts CommitOptions) (fencing.Description, error) {
	d := opts.Description
	if opts.KeepEvery > 0 && !d.NoResume && !exportName.MatchString(name) {
		if digits := stepInName.FindStringSubmatch(name); d.Step == 0 && digits != nil {
			d.Step, _ = strconv.ParseInt(digits[1], 10, 64)
		}
		d.Permanent = d.Permanent || d.Step > 0 && d.Step%opts.KeepEvery == 0
	}
	switch err := d.Validate(); {
	case err != nil:
		return d, err
	case r.Format > firstFormat:
		d.NoResume = d.NoResume || exportName.MatchString(name)
		return d, nil
	case d.NoResume || d.Permanent || d.Best != fencing.Best{}:
		return d, fmt.Errorf("a store of format %d cannot hold an export, or keep the best or every Mth checkpoint; "+
			"give all of the job's pods a new runner, or run `gpufence checkpoint upgrade`", r.Format)
	}
	return fencing.Description{}, nil // a step and metrics are only shown
}

func saysNothing(d fencing.Description) bool {
	return !d.NoResume && d.Step == 0 && len(d.Metrics) == 0 && !d.Permanent && d.Best == fencing.Best{}
}

// retire drops the checkpoints that are older than the newest keep. Those that were rolled back or are
// damaged don't count, so they stay for a while. So does the resume point, which a slow seat may still be loading.
func (r Record) retire(token fencing.Token, keep int) (Record, error) {
	if err := r.Admits(token); err != nil {
		return Record{}, err
	}
	oldestKept, _ := r.find(func(c Checkpoint) bool {
		if c.resumable() {
			keep--
		}
		return keep == 0
	})
	winners := r.winners()
	next := r.next(OpRetire)
	next.Checkpoints = slices.DeleteFunc(next.Checkpoints, func(c Checkpoint) bool {
		switch {
		case c.Index == r.Resume || c.Imported != "" || len(c.Pins) > 0 || c.Permanent || winners[c.Index]:
			return false
		case c.NoResume:
			return c.Best != fencing.Best{} && (!c.RolledBack || c.Index < oldestKept.Index)
		}
		return c.Index < oldestKept.Index
	})
	if len(next.Checkpoints) == len(r.Checkpoints) {
		return Record{}, errUnchanged
	}
	return next, nil
}

// winners are the indexes of those that are among the best. Exports are ranked only against each other.
func (r Record) winners() map[int64]bool {
	type contest struct {
		metric           string
		highest, exports bool
	}
	contests := map[contest][]Checkpoint{}
	for _, c := range r.Checkpoints {
		if c.Best != (fencing.Best{}) && !c.RolledBack {
			key := contest{c.Best.Metric, c.Best.Highest, c.NoResume}
			contests[key] = append(contests[key], c)
		}
	}
	winners := map[int64]bool{}
	for key, entrants := range contests {
		keep := entrants[len(entrants)-1].Best.Keep
		slices.SortStableFunc(entrants, byMetric(key.metric, key.highest))
		for _, c := range entrants[:min(max(keep, 1), len(entrants))] {
			winners[c.Index] = true
		}
	}
	return winners
}

func byMetric(metric string, highest bool) func(a, b Checkpoint) int {
	return func(a, b Checkpoint) int {
		if highest {
			a, b = b, a
		}
		return cmp.Compare(a.Metrics[metric], b.Metrics[metric])
	}
}

// Best is the live checkpoint with the lowest or the highest value of a metric. Of equals it is the oldest.
func (r Record) Best(metric string, highest bool) (Checkpoint, bool) {
	measured := slices.DeleteFunc(slices.Clone(r.Checkpoints), func(c Checkpoint) bool {
		_, has := c.Metrics[metric]
		return !has || c.RolledBack
	})
	if len(measured) == 0 {
		return Checkpoint{}, false
	}
	return slices.MinFunc(measured, byMetric(metric, highest)), true
}

// drop retires one checkpoint, whatever its description asks.
func (r Record) drop(c Checkpoint) (Record, error) {
	switch latest, _ := r.Latest(); {
	case c.Imported != "":
		return Record{}, fmt.Errorf("%s is imported; drop it with `gpufence checkpoint import --forget`", c.Name)
	case c.Index == r.Resume || c.Index == latest.Index:
		return Record{}, fmt.Errorf("%s is what this attempt resumed from, or what the next one will", c.Name)
	case len(c.Pins) > 0:
		return Record{}, fmt.Errorf("%s is pinned by %q", c.Name, c.Pins[0])
	}
	next := r.next(OpRetire)
	next.Checkpoints = slices.DeleteFunc(next.Checkpoints, func(other Checkpoint) bool { return other.Index == c.Index })
	return next, nil
}
