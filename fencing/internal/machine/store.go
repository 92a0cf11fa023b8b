package machine

import (
	"errors"
	"log/slog"
	"time"

	"github.com/gpufence/gpufence/fencing"
	"github.com/gpufence/gpufence/fencing/ledger"
	"github.com/gpufence/gpufence/fencing/store"
)

// storeView is the runner's knowledge of the ledger. It is how a runner that is cut
// off from the coordinators learns that it must stop.
type storeView struct {
	head ledger.Record
	id   string
	// damage is the only error in reading that counts against the command. Any other may pass.
	damage  error
	failing bool
	// refused is the latest token whose attempt the store has ended.
	refused fencing.Token
}

// PassedOver says which damaged checkpoints the attempt does not resume from, and why. It comes before Opened or FetchFailed.
func (m *Machine) PassedOver(damage string) { m.attempt.passedOver = damage }

// Resumes says in a few words what the attempt begins from. It comes before Opened.
func (m *Machine) Resumes(from string) { m.attempt.resumed = from }

// Identified gives the store's ID, or nothing if it has none. It comes before Inspected, and again from time to time.
func (m *Machine) Identified(id string) { m.store.id = id }

// Claiming reports whether the runner is waiting for a seat.
func (m *Machine) Claiming() bool { return m.state == claiming }

// Head is the latest record seen.
func (m *Machine) Head() ledger.Record { return m.store.head }

// Progress is what every call must say.
func (m *Machine) Progress() fencing.Progress {
	head, held := m.store.head, m.attempt.grant.Token
	progress := fencing.Progress{
		Floor:     head.Token.Attempt,
		Committed: head.Token == held && head.Commits > 0,
		Refused:   !held.IsZero() && m.store.refused == held,
		Trouble:   m.outage.cause,
		StoreID:   m.store.id,
		Damage:    m.attempt.passedOver,
		Resumed:   m.attempt.resumed,
		Preflight: m.preflight.failure,
		Pace:      m.attempt.steps.pace,
	}
	if latest, found := head.Latest(); found {
		progress.CheckpointTime = max(latest.Time.Unix(), 0)
	}
	if m.state == running && !m.attempt.stopping {
		progress.Pace.Activity, progress.Stall = m.activity(), m.attempt.stall.Stall
	}
	if !m.FailedAt().IsZero() {
		progress.FirstFailure.Secondhand = m.attempt.steps.secondhand
	}
	return progress
}

const (
	// QuickestRead is the shortest ReadInterval.
	QuickestRead = 500 * time.Millisecond
	// readSpacing is the time between a gang's reads, which makes 40 a second whatever its size.
	readSpacing = 25 * time.Millisecond
	// cutOffRead bounds how long a runner that the coordinators cannot reach goes on after it has been fenced.
	cutOffRead = 2 * time.Second
)

// ReadInterval is how often to read the ledger. Rank 0 watches it for the whole gang, and the coordinators pass on
// what it finds. So the others need to look often only while they are cut off from the coordinators.
func (m *Machine) ReadInterval(cutOff bool) time.Duration {
	interval := max(time.Duration(m.cfg.Size)*readSpacing, QuickestRead)
	switch {
	case m.state != claiming && m.attempt.grant.Rank == 0:
		return QuickestRead
	case cutOff && m.state != claiming:
		return min(interval, cutOffRead)
	}
	return interval
}

// Saw gives the result of a read of the ledger. Reads may overlap, and so come in any order.
func (m *Machine) Saw(head ledger.Record, err error) {
	v := &m.store
	if errors.Is(err, store.ErrUnavailable) {
		m.StoreAway(err)
	} else if err != nil && !v.failing {
		m.log(slog.LevelWarn, "cannot read the ledger: %v", err)
	}
	v.failing = err != nil
	switch {
	case errors.Is(err, ledger.ErrDamaged):
		v.damage = err
	case err == nil && head.Index >= v.head.Index:
		m.noteLastSave(head)
		v.head, v.damage = head, nil
	}

	switch {
	case m.state == claiming && errors.Is(err, ledger.ErrNewerFormat):
		m.storeFailed(err)
	case m.state != running:
	case m.refusal() != nil:
		m.attempt.refusal = m.refusal()
		m.abandonCommand(m.attempt.refusal.Error())
	default:
		m.noteCommits()
	}
}

// refusal is why the store would refuse the attempt's token, as far as is known.
func (m *Machine) refusal() error {
	if !m.cfg.HasStore || m.store.damage != nil {
		return m.store.damage
	}
	return m.store.head.Admits(m.attempt.grant.Token)
}

// Opened says that the store is open and the resume point at hand, or why not.
func (m *Machine) Opened(err error) {
	if err == nil {
		err = m.refusal() // a successor may have come while the resume point was fetched
	}
	if err != nil {
		m.storeFailed(err)
		return
	}
	m.attempt.opened = true
	m.maybeStart()
}

// FetchFailed says that the command cannot have a file of its resume point. That counts as it would have for Opened.
func (m *Machine) FetchFailed(err error) {
	switch {
	case m.state != running:
		return
	case errors.Is(err, ledger.ErrNoResumePoint):
		// Unlike a refusal, this counts even if another seat ends the attempt first, by failing in its wake.
		m.attempt.failure = &fencing.Result{ExitCode: ExitError, Fatal: true, Detail: err.Error()}
	default:
		m.attempt.refusal = err
	}
	m.abandonCommand(err.Error())
}

// ReadDone says that a Read has ended, with or without a result.
func (m *Machine) ReadDone() {
	switch {
	case m.state == reading:
		m.report()
	case m.attempt.overdue:
		m.hang()
	}
}

func (m *Machine) storeFailed(err error) {
	switch {
	case errors.Is(err, fencing.ErrStale):
		m.store.refused = m.attempt.grant.Token
		m.moveOn(err.Error())
	case errors.Is(err, store.ErrUnavailable):
		m.StoreAway(err)
		m.moveOn("the store is unavailable")
	case errors.Is(err, ledger.ErrNewerFormat):
		// The fault is this runner's age and not the job's, so a newer pod may carry on.
		m.releaseAndLeave(Exit{Code: ExitError, Err: err})
	default:
		m.log(slog.LevelError, "cannot use the store: %v", err)
		recurs := errors.Is(err, ledger.ErrDamaged) || errors.Is(err, ledger.ErrOtherFence) || errors.Is(err, ledger.ErrNoResumePoint)
		m.finish(fencing.Result{ExitCode: ExitError, Fatal: recurs, Detail: err.Error()})
	}
}
