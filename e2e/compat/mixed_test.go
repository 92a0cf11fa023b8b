//go:build compat

package compat

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/gpufence/gpufence/e2e/internal/journal"
	"github.com/gpufence/gpufence/e2e/internal/rig"
	"github.com/gpufence/gpufence/fencing"
)

// mix says of which version each part of a gang is.
type mix struct {
	// These are the runners of the two seats, and of the spare that replaces the second.
	first, second, spare *version
	// These are as in a gang.
	library, cli *version
}

func TestAReleasesRunnersWorkWithTodaysCoordinator(t *testing.T) {
	forEachRelease(t, func(t *testing.T, old *version) {
		w := newWorld(t)
		w.as(today).StartCoordinator()
		w.as(old).AddHost("gpu-a")
		for name, m := range map[string]mix{
			"todays-cli":        {first: old, second: old, spare: today, library: old, cli: today},
			"mixed-old-library": {first: old, second: today, spare: old, library: old},
			"mixed-new-library": {first: today, second: old, spare: today, library: today},
			"old-library":       {first: today, second: today, spare: today, library: old},
		} {
			w.runGang(name, today, old, m)
		}
	})
}

func TestTodaysRunnersWorkAfterARollback(t *testing.T) {
	forEachRelease(t, func(t *testing.T, old *version) {
		w := newWorld(t)
		w.as(old).StartCoordinator()
		w.as(today).AddHost("gpu-a")
		w.runGang("rolled-back", old, today, mix{first: today, second: today, spare: old, library: today})
	})
}

// runGang has two seats commit, make a last save, go on with a spare in the second's place, and succeed.
func (w world) runGang(name string, coordinator, operator *version, m mix) {
	w.t.Logf("the gang %s begins", name)
	g := w.newGang(name, 2, m.library)
	g.cli = m.cli
	first, second := g.join(m.first, "first", "gpu-a"), g.join(m.second, "second", "gpu-a")
	g.trainTo(3, first, second)
	g.expectAbilities(coordinator, m.first, m.second)

	w.revoke(operator, g.Job)
	g.await(journal.Committed, 4, first, second)
	g.await(journal.Started, 4, first, second)
	equal(w.t, 2, len(g.Journal().Of(signalled)))

	spare := g.join(m.spare, "spare", "gpu-a")
	g.AwaitSpares(1)
	g.lose(second)
	g.await(journal.Started, 4, spare)
	g.trainTo(5, first, spare)
	g.expectAbilities(coordinator, m.first, m.spare)
	g.finish(first, spare)
}

// expectAbilities checks what a grant names, and so the store's format, given the versions of its coordinator and runners.
func (g *gang) expectAbilities(parties ...*version) {
	g.w.Helper()
	if firstRelease := releases[0]; slices.Contains(parties, firstRelease) {
		equal(g.w.t, fencing.Abilities(""), g.abilities())
		expectFormat(g.w.t, g.Store, 1)
	} else {
		equal(g.w.t, fencing.AbilityLastSave, g.abilities().Common(fencing.AbilityLastSave))
		expectFormat(g.w.t, g.Store, 2)
	}
}

func TestADrainedPodOfAMixedGangMakesItsLastSave(t *testing.T) {
	forEachRelease(t, func(t *testing.T, old *version) {
		w := newWorld(t)
		coordinator := w.as(today).StartCoordinator()
		w.AddHost("gpu-a")
		w.drain(coordinator, "old-alone", old, old)
		w.drain(coordinator, "old-drained", old, old, today)
		w.drain(coordinator, "new-drained", old, today, old)
	})
}

// drain deletes the pod of a gang's first runner, and expects every trainer to save after one SIGTERM.
// The first release's runner would pass on both a graceful end and its own SIGTERM, and a second one kills many trainers.
func (w world) drain(coordinator *rig.Coordinator, name string, library *version, runners ...*version) {
	w.t.Logf("the gang %s begins", name)
	g := w.newGang(name, len(runners), library)
	var seats []seat
	for i, runner := range runners {
		seats = append(seats, g.join(runner, fmt.Sprint(i), "gpu-a"))
	}
	drained, others := seats[0], seats[1:]
	g.trainTo(1, seats...)
	spare := g.join(today, "spare", "gpu-a")
	g.AwaitSpares(1)

	g.ask("hold", "")
	rig.Must(w, w.Kube.Delete(w.Context(), drained.Pod.Pod))
	g.await(signalled, 1, others...)
	if runners[0].isFirst() {
		// The kubelet is slow, so the runner first hears whatever the coordinator makes of the deletion.
		const watches = `gpufence_api_requests_total{code="200",verb="watch"}`
		heard := func() bool { return len(g.Journal().By(drained.Name).Of(signalled)) > 0 }
		rig.Await(w, "a poll is counted", func() bool { return coordinator.Metric(watches) > 0 })
		polls := coordinator.Metric(watches)
		rig.Await(w, "the runner has polled again", func() bool { return heard() || coordinator.Metric(watches) >= polls+2 })
		equal(w.t, false, heard())
	}
	drained.runner.Signal(syscall.SIGTERM)
	g.await(signalled, 1, drained)
	rig.Must(w, os.Remove(g.JournalPath+".hold"))

	w.expectExit(drained.runner, 128+int(syscall.SIGTERM))
	g.await(journal.Committed, 2, seats...)
	next := append([]seat{spare}, others...)
	g.await(journal.Started, 2, next...)
	equal(w.t, len(seats), len(g.Journal().Of(signalled)))
	g.finish(next...)
}

// A released runner takes none, and may do work that the others' snapshots know nothing of.
func TestSnapshotsWaitUntilAReleasesRunnerHasLeftTheGang(t *testing.T) {
	forEachRelease(t, func(t *testing.T, old *version) {
		w := newWorld(t)
		w.as(today).StartCoordinator()
		w.AddHost("gpu-a")
		g := w.newGang("mixed", 2, today)
		join := func(runner *version, name string) seat {
			var flags []string
			if runner == today {
				flags = []string{"--snapshots", t.TempDir()}
			}
			trainer := []string{filepath.Join(today.bin, "trainer"), "-journal", g.JournalPath, "-step-time", "50ms", "-save-every", "10"}
			return g.start(runner, name, "gpu-a", flags, trainer...)
		}
		first, second := join(today, "first"), join(old, "second")
		g.AwaitCommits(first.Name, 1)
		spare := join(today, "spare")
		g.AwaitSpares(1)
		g.lose(second)
		equal(t, "", g.AwaitEntry(spare.Name, journal.Started, 1).Snapshot)
		w.awaitMatch(`this attempt (takes no snapshots), as one of the job's pods has an older runner`, []seat{first})

		rig.Await(w, "an attempt resumes from a snapshot", func() bool {
			starts := len(g.Journal().By(spare.Name).Of(journal.Started))
			g.AwaitCommits(spare.Name, 1)
			time.Sleep(rand.N(500 * time.Millisecond)) // anywhere between two checkpoints
			w.revoke(today, g.Job)
			return g.AwaitEntry(spare.Name, journal.Started, starts+1).Snapshot != ""
		})
		g.Judge()
	})
}
