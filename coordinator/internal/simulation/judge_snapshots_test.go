//go:build simulation

package simulation

import (
	"path"
	"strconv"

	"github.com/gpufence/gpufence/fencing"
	"github.com/gpufence/gpufence/fencing/simulated"
)

// This file judges snapshots.

// sawChoice holds a snapshot to the checkpoint that its attempt would otherwise have resumed from.
func (j *job) sawChoice(token fencing.Token, chosen simulated.SnapshotID) {
	if chosen.IsZero() {
		return
	}
	if saved, _ := strconv.ParseInt(path.Base(j.resumes[token]), 10, 64); chosen.Step < 10*saved {
		j.w.fail("no lost checkpoint: %s chose the snapshot %v, which is older than %s", token, chosen, j.resumes[token])
	}
	j.choices[token], j.resumes[token] = chosen, ""
}

// sawOrigin is called as a command starts. Its snapshot is zero if it resumes from the checkpoint.
func (j *job) sawOrigin(r *runner) {
	token, id := r.grant.Token, r.snapshot
	if other, started := j.origins[token]; started && other != id {
		j.w.fail("one snapshot: seats of %s resumed from both %v and %v", token, other, id)
	}
	if j.origins[token] = id; id.IsZero() {
		return
	}
	j.w.note(&j.w.tally.snapshots, r.name, "resumes from the snapshot", r.state)
	if id != j.choices[token] {
		j.w.fail("one snapshot: %s resumed from %v, which the ledger does not name for %s", r.name, id, token)
	}
	if r.state != stateOf(id, r.grant.Rank) {
		j.w.fail("one snapshot: %s resumed from %q as its part of %v", r.name, r.state, id)
	}
	var last fencing.Token
	for ran := range j.origins {
		if ran.Attempt < token.Attempt && ran.Attempt > last.Attempt {
			last = ran
		}
	}
	if id.Token != last && id != j.origins[last] {
		j.w.fail("a stale host is no source: %s resumed from %v, though %s has run since", token, id, last)
	}
}

// sawOverwrite is called before a rank's part goes into one of a runner's slots.
func (j *job) sawOverwrite(r *runner, at int, rank int32) {
	old, tally := r.keeper.folder.slots[at].manifest, j.tallies[r.keeper.serving]
	if safe := tally.Round().Safe; !safe.IsZero() && old.ID == safe && old.Rank == rank {
		j.w.fail("a complete snapshot always exists: %s overwrote rank %d's part of %v", r.name, rank, safe)
	}
}
