package machine

import (
	"errors"
	"syscall"
	"testing"
	"time"

	"github.com/gpufence/gpufence/fencing"
	"github.com/gpufence/gpufence/fencing/ledger"
)

func TestAGracefulEndAllowsALastSaveWhoseExitCountsForNothing(t *testing.T) {
	for _, code := range []int{0, 1, 42} {
		s := runningStory(t)
		s.Ended(revoked)
		s.expect("stop by SIGTERM")
		s.TrainerFailed(42, "")
		s.Exited(code)
		s.Gone()
		s.ReadDone()
		s.expect("kill, close, read, claim")
	}
}

func TestALastSaveIsLoggedOnceAndOtherCommitsAreNot(t *testing.T) {
	committed := func(token fencing.Token, commits int64, name string) ledger.Record {
		return ledger.Record{Index: 1 + commits, Token: token, Commits: commits, Checkpoints: []ledger.Checkpoint{{Name: name}}}
	}
	s := runningStory(t)
	s.Saw(committed(first, 1, "usual"), nil)
	s.Ended(revoked)
	s.expect("stop by SIGTERM")
	s.Saw(committed(first, 1, "usual"), nil)
	s.Exited(143)
	s.Gone()
	s.Saw(committed(first, 2, "last"), nil)
	s.Saw(committed(first, 2, "last"), nil)
	s.Saw(committed(second, 3, "another's"), nil)
	s.expect("kill, read")
	s.logged("last is committed", 1)
	s.logged("is committed", 1)
}

func TestALastSaveHasOnlyTheStopTimeout(t *testing.T) {
	s := runningStory(t, func(c *Config) { c.CommitDeadline = time.Second })
	s.Ended(revoked)
	s.expect("stop by SIGTERM")
	s.after(20*time.Second, "kill, read")
}

func TestASignalledRunnerTellsTheOtherSeatsAtOnceAndReleasesAfterwards(t *testing.T) {
	for code, want := range map[int]string{0: "exit 143", 1: "exit 143", 9: "exit 9"} {
		s := runningStory(t)
		s.Signalled(syscall.SIGTERM)
		s.expect("stop by SIGTERM, watch, stopping")
		s.Ended(revoked)
		s.idlesFor(time.Hour)
		s.Exited(code)
		s.expect("kill, close, release")
		s.Released(nil)
		s.expect("")
		s.Gone()
		s.expect(want)
	}
}

func TestADrainedPodsCommandIsAskedOnceAndHasTheKubeletsLimit(t *testing.T) {
	s := runningStory(t)
	s.Ended(revoked)
	s.expect("stop by SIGTERM")
	s.Signalled(syscall.SIGTERM)
	s.TrainerStopping()
	s.Signalled(syscall.SIGTERM)
	s.idlesFor(time.Hour)
}

func TestASecondInterruptKills(t *testing.T) {
	s := runningStory(t)
	s.Signalled(syscall.SIGINT)
	s.expect("stop by SIGINT, watch, stopping")
	s.Signalled(syscall.SIGINT)
	s.expect("kill, close, release")
}

func TestATrainerThatStopsWithItsRanksHasNotSucceeded(t *testing.T) {
	s := runningStory(t)
	s.TrainerStopping()
	s.expect("stop by SIGTERM, watch, stopping")
	s.Exited(0)
	s.Gone()
	s.ReadDone()
	s.expect("kill, close, read, claim")
}

func TestALastSaveIsCutShortIfItCanNoLongerBeCommitted(t *testing.T) {
	s := runningStory(t)
	s.TrainerStopping()
	s.expect("stop by SIGTERM, watch, stopping")
	s.Ended(hostDead)
	s.expect("kill, read")
}

func TestALastSaveOnAMarkerIsCommittedBeforeTheSeatIsLeft(t *testing.T) {
	s := runningStory(t, onMarker)
	s.Signalled(syscall.SIGTERM)
	s.expect("stop by SIGTERM, watch, stopping")
	s.Exited(143)
	s.Gone()
	s.expect("kill, flush")
	s.after(20*time.Second, "close, release")
	s.after(releasePatience, "exit 143")
	s.logged("could not release", 1)
}

func TestAStopBoundsTheWaitForTheOtherSeatsMarkers(t *testing.T) {
	for want, stop := range map[string]func(*story){
		"read":           func(s *story) { s.Ended(revoked) },
		"close, release": func(s *story) { s.Signalled(syscall.SIGTERM) },
	} {
		s := runningStory(t, onMarker)
		s.Exited(0)
		s.Gone()
		s.expect("kill, flush")
		stop(s)
		s.after(20*time.Second, want)
	}
}

func TestARunnerWithNoCommandLeavesAtOnce(t *testing.T) {
	s := newStory(t)
	s.Granted(fencing.Grant{Token: first})
	s.expect("open, watch")
	s.Signalled(syscall.SIGINT)
	s.expect("close, release")
	s.Released(nil)
	s.expect("exit 130")
}

func TestAnAbortMakesNoLastSave(t *testing.T) {
	s := runningStory(t)
	s.Aborted(errors.New("cancelled"))
	s.expect("kill, close, release")
	s.Released(nil)
	s.Gone()
	s.expect("exit 1")
}

func TestAStoppedSeatHandsOverItsSnapshotBeforeItLeavesButNotForEver(t *testing.T) {
	stopped := func() *story {
		s := newStory(t)
		s.Granted(fencing.Grant{Token: first, Size: 2, Abilities: fencing.AbilitySnapshots.With(fencing.AbilityFormat2)})
		s.expect("open, watch")
		s.Saw(ledger.Record{Index: 1, Token: first}, nil)
		s.Opened(nil)
		s.expect("start")
		s.Signalled(syscall.SIGTERM)
		s.expect("stop by SIGTERM, watch, stopping")
		s.Exited(0)
		s.Gone()
		s.expect("kill, flush, hand over")
		return s
	}
	s := stopped()
	s.Flushed(nil)
	s.expect("close, release")
	stopped().after(20*time.Second, "close, release")
}
