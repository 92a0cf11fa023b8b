package seating

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/gpufence/gpufence/coordinator/api/v1alpha1"
	"github.com/gpufence/gpufence/fencing"
)

const (
	firstBackoff = time.Second
	// maxDoublings caps the back-off at 64 s.
	maxDoublings = 6
)

// claimant is a pod that could be seated now.
type claimant struct {
	Pod
	call Call
	boot string
}

// obstacle is what keeps a Fence from its next grant. The zero value is nothing.
type obstacle struct {
	phase   v1alpha1.Phase
	message string
}

func (d *decider) maybeGrant() obstacle {
	if d.status.Running() {
		return obstacle{}
	}
	// An old holder may be in the middle of a save, which the next attempt should resume from.
	if n := d.stragglers(); n > 0 {
		return obstacle{v1alpha1.PhaseRestarting, fmt.Sprintf("waiting for %d old %s to stop", n, plural(n, "holder"))}
	}
	if pause := d.backoff(); pause > 0 && !d.passed(d.endedAt().Add(pause)) {
		return obstacle{v1alpha1.PhaseRestarting, fmt.Sprintf("backing off for %v after a failure", pause)}
	}
	terms, claimants := d.bestCohort()
	if len(claimants) == 0 {
		return obstacle{v1alpha1.PhaseWaiting, "no pod on a healthy host is claiming a seat"}
	}
	if len(claimants) < int(terms.size) {
		return obstacle{v1alpha1.PhaseWaiting, fmt.Sprintf("%d of %d seats are claimed by pods on healthy hosts", len(claimants), terms.size)}
	}
	last := max(d.status.Attempt, d.floorOf(terms))
	if last >= fencing.MaxAttempt {
		return obstacle{v1alpha1.PhaseWaiting, fmt.Sprintf("no attempt can follow %d; a claim's floor must be its store's highest attempt", last)}
	}
	d.grant(last+1, terms, claimants)
	return obstacle{}
}

// stragglers counts the old holders that have neither claimed again nor outlasted their grace period.
func (d *decider) stragglers() (n int) {
	for _, seat := range d.status.Seats {
		if d.in.Calls[seat.UID].Verb != fencing.VerbClaim && !d.passed(d.endedAt().Add(d.in.Pods[seat.UID].Grace)) {
			n++
		}
	}
	return n
}

func (d *decider) backoff() time.Duration {
	if end := d.status.LastEnd; end == nil || end.Reason != v1alpha1.ReasonCommandFailed || len(d.status.Seats) == 0 {
		return 0
	}
	return firstBackoff << min(max(d.status.Failures-1, 0), maxDoublings)
}

// claimants returns the pods that could be seated, longest-waiting first.
func (d *decider) claimants() []claimant {
	condemned := condemnedSet(d.status)
	var all []claimant
	for uid, call := range d.in.Calls {
		pod, exists := d.in.Pods[uid]
		if call.Verb != fencing.VerbClaim || !exists || pod.Exited || pod.Terminating || condemned[uid] || finished(d.status, pod) {
			continue
		}
		if host := d.in.Host(pod.Host); host.seatable() {
			all = append(all, claimant{Pod: pod, call: call, boot: host.Boot})
		}
	}
	slices.SortFunc(all, func(a, b claimant) int {
		return cmp.Or(a.call.Since.Compare(b.call.Since), cmp.Compare(a.UID, b.UID))
	})
	return all
}

// bestCohort prefers a cohort that can fill its seats, then the Fence's present one, then the longest-waiting.
func (d *decider) bestCohort() (cohort, []claimant) {
	members := map[cohort][]claimant{}
	order := []cohort{cohortOf(d.status)}
	for _, c := range d.claimants() {
		terms := c.call.cohort()
		if members[terms] == nil {
			order = append(order, terms)
		}
		members[terms] = append(members[terms], c)
	}
	order = slices.DeleteFunc(order, func(terms cohort) bool { return members[terms] == nil })
	if len(order) == 0 {
		return cohort{}, nil
	}
	full := slices.IndexFunc(order, func(terms cohort) bool { return len(members[terms]) >= int(terms.size) })
	best := order[max(full, 0)]
	return best, members[best]
}

// floorOf is the highest attempt that any claim knows of in the cohort's store.
func (d *decider) floorOf(terms cohort) (floor int64) {
	for _, call := range d.in.Calls {
		if call.Verb == fencing.VerbClaim && call.Store == terms.store {
			floor = max(floor, call.floor())
		}
	}
	return floor
}

func (d *decider) grant(attempt int64, terms cohort, claimants []claimant) {
	ranked, survivors := d.rank(terms, claimants)
	if survivors == 0 {
		d.status.Failures = 0
	}
	over := d.status.Outcome != nil && d.status.Outcome.Attempt == d.status.Attempt
	d.Restarted = d.status.LastEnd != nil && !over
	token := fencing.Token{Attempt: attempt, Term: d.in.Term, Grant: d.in.GrantID}
	d.status.Token, d.status.Attempt = token.String(), token.Attempt
	if terms.store != d.status.Store {
		d.status.StoreOpenedBy = ""
	}
	d.status.Size, d.status.Store = terms.size, terms.store
	d.status.MasterAddr = cmp.Or(ranked[0].IP, ranked[0].call.Address)
	d.status.MaxFailures = cmp.Or(ranked[0].call.MaxFailures, fencing.DefaultMaxFailures)
	before := d.status.Seats
	d.status.Seats = make([]v1alpha1.Seat, len(ranked))
	for rank, c := range ranked {
		d.status.Seats[rank] = v1alpha1.Seat{Rank: int32(rank), PodRef: c.PodRef, Runner: c.call.Runner, Boot: c.boot}
	}
	d.Granted = true
	d.rememberGrant(before)
}

// rank fills the seats: survivors keep their ranks, then a pod's index is its
// rank where that is free, and then the longest-waiting take what is left.
func (d *decider) rank(terms cohort, claimants []claimant) (ranked []*claimant, survivors int) {
	ranked = make([]*claimant, terms.size)
	seated := map[types.UID]bool{}
	offer := func(c *claimant, rank int32) {
		if !seated[c.UID] && rank >= 0 && rank < terms.size && ranked[rank] == nil {
			ranked[rank], seated[c.UID] = c, true
		}
	}
	previous := map[types.UID]int32{}
	for _, seat := range d.status.Seats {
		previous[seat.UID] = seat.Rank
	}
	for i, c := range claimants {
		if rank, ok := previous[c.UID]; ok {
			offer(&claimants[i], rank)
		}
	}
	survivors = len(seated)
	for i, c := range claimants {
		offer(&claimants[i], c.Index)
	}
	var free int32
	for i := range claimants {
		for free < terms.size && ranked[free] != nil {
			free++
		}
		offer(&claimants[i], free)
	}
	return ranked, survivors
}
