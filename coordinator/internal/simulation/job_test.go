//go:build simulation

package simulation

import (
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/gpufence/gpufence/fencing"
	"github.com/gpufence/gpufence/fencing/ledger"
	"github.com/gpufence/gpufence/fencing/simulated"
)

// today is what this release's runners can do.
var today = fencing.AbilityLastSave.With(fencing.AbilitySharedCheck).With(fencing.AbilityFormat2)

// job is a Fence, its pods and its store.
type job struct {
	w     *world
	index int
	size  int32
	// minSize is zero unless it may shrink.
	minSize int32
	pods    int
	grace   time.Duration
	// keep is how many checkpoints it prunes to.
	keep int
	// readsLike is the size of gang by which its runners pace their reads.
	readsLike int32
	// versions are the abilities that one of its runners may have.
	versions []fencing.Abilities
	// agreesOnStops has its trainers tell each other of a stop. commitsOnMarker has its runners commit the last save.
	agreesOnStops, commitsOnMarker bool

	// takesSnapshots says that its newer runners have a folder for them. Those are kept by pod, and runners by name.
	takesSnapshots bool
	folders        map[types.UID]*folder
	runners        map[string]*runner
	tallies        map[fencing.Token]*simulated.Tally
	// garbles says that a part of the next chosen snapshot is damaged.
	garbles bool

	disk disk
	// awayUntil is when its store's outage ends. rots says that its store loses data before the next attempt.
	awayUntil time.Duration
	rots      bool
	// tight has its saves make room, by abandoning those that were left behind.
	tight bool

	gangs map[fencing.Token]*gang
	// lostPod says that one of its pods has hung for good, which uses up its spare.
	lostPod bool

	account
}

func (w *world) newJob() *job {
	j := &job{
		w: w, index: len(w.jobs), size: pick(w, []int32{1, 1, 1, 2, 2, 3}),
		agreesOnStops: w.oneIn(3), commitsOnMarker: w.oneIn(3),
		gangs: map[fencing.Token]*gang{}, keep: 1 + w.IntN(2), tight: w.oneIn(2),
		takesSnapshots: w.oneIn(2),
		folders:        map[types.UID]*folder{}, runners: map[string]*runner{}, tallies: map[fencing.Token]*simulated.Tally{},
		account: account{
			resumes: map[fencing.Token]string{},
			origins: map[fencing.Token]simulated.SnapshotID{}, choices: map[fencing.Token]simulated.SnapshotID{},
			granted: map[string]fencing.Abilities{}, sizes: map[string]int32{}, format: 1,
		},
	}
	j.pods, j.disk = int(j.size)+w.IntN(2), disk{created: j.sawCreate, removed: j.sawRemoval}
	if j.size > 1 && w.mood != gentle && w.oneIn(2) {
		j.minSize = j.size - 1
	}
	j.readsLike = pick(w, []int32{j.size, j.size, 200})
	// Runners that say how long a last save takes need no grace period for it. Those of the first release do.
	j.versions, j.grace = []fencing.Abilities{today}, time.Second
	if j.takesSnapshots {
		j.versions[0] = today.With(fencing.AbilitySnapshots)
	}
	if w.mood != badGPU && w.oneIn(3) {
		j.versions, j.grace = append(j.versions, "", fencing.AbilityLastSave, today.With("future")), stopTimeout
	}
	return j
}

// outdated reports whether a runner must be replaced by a newer one. Its operator does that once the storm is over.
func (j *job) outdated(abilities fencing.Abilities) bool {
	return j.w.now >= stormEnds && j.needsFormat2 && !abilities.Has(fencing.AbilityFormat2)
}

func (j *job) pickVersion() fencing.Abilities {
	if abilities := pick(j.w, j.versions); !j.outdated(abilities) {
		return abilities
	}
	return j.versions[0]
}

// ledger is a thread's way to the job's store.
func (j *job) ledger(t *thread) *ledger.Ledger {
	return ledger.New(&client{disk: &j.disk, t: t, away: j.storeAway, tight: j.tight})
}
