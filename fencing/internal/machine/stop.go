package machine

import (
	"log/slog"
	"syscall"
	"time"

	"github.com/gpufence/gpufence/fencing"
	"github.com/gpufence/gpufence/fencing/ledger"
)

// This file is the last save. A drained pod hears of one stop up to three times: from its kubelet, from the
// coordinators and from its trainer, whose ranks agree to stop. The command is asked only once.

// Signalled says that the runner has been sent SIGTERM or SIGINT. It exits once the command has.
func (m *Machine) Signalled(signal syscall.Signal) {
	repeated := m.shutdown != nil
	if !repeated {
		m.shutdown = &Exit{Code: ExitSignalled + int(signal)}
	}
	switch {
	case m.state != running:
		m.shutDown()
	case !repeated:
		m.log(slog.LevelInfo, "stopping the command: the runner was sent %s", signalNames[signal])
		// Whoever sent the signal sets the limit, as a kubelet does with the pod's grace period.
		m.timeout = time.Time{}
		m.askToStop(signal)
	case signal == syscall.SIGINT:
		m.abandonCommand("interrupted again")
	}
}

var signalNames = map[syscall.Signal]string{syscall.SIGTERM: "SIGTERM", syscall.SIGINT: "SIGINT"}

// Aborted ends the runner with no last save.
func (m *Machine) Aborted(cause error) {
	m.shutdown = &Exit{Code: ExitError, Err: cause}
	if m.state == running {
		m.killCommand()
	}
	if m.state < leaving {
		m.releaseAndLeave(*m.shutdown)
	}
}

// shutDown is for a runner whose command is not running.
func (m *Machine) shutDown() {
	switch m.state {
	case flushing:
		m.waitAtMost(m.cfg.StopTimeout)
	case reading:
		m.report()
	case claiming, opening, finishing, clearing:
		m.releaseAndLeave(*m.shutdown)
	}
}

// TrainerStopping says that the trainer has decided on a last save, as it does when any of its ranks is asked for one.
func (m *Machine) TrainerStopping() {
	if m.state == running {
		m.stopCommand("the trainer is making a last save")
	}
}

// stopCommand is a stop after which the runner carries on.
func (m *Machine) stopCommand(why string) {
	if m.attempt.stopping {
		return
	}
	m.log(slog.LevelInfo, "stopping the command, which has %v for a last save: %s", m.cfg.StopTimeout, why)
	m.waitAtMost(m.cfg.StopTimeout)
	m.askToStop(syscall.SIGTERM)
}

func (m *Machine) askToStop(signal syscall.Signal) {
	if m.attempt.stopping {
		return
	}
	m.ready.Stop = signal
	m.attempt.stopping, m.attempt.commitPace = true, commitPace{}
	if m.attempt.end == nil {
		// A commit needs every seat, so the others must hear of the stop now, and not when this one has gone.
		m.call(fencing.VerbWatch).Stopping = true
	}
}

// noteLastSave reassures whoever reads the log, in which torchrun reports the trainer's exit as a failure.
func (m *Machine) noteLastSave(head ledger.Record) {
	if !m.attempt.stopping || head.Token != m.attempt.grant.Token || head.Commits <= m.store.head.Commits {
		return
	}
	if latest, found := head.Latest(); found {
		m.log(slog.LevelInfo, "%s is committed, so the next attempt can resume from it", latest.Name)
	}
}

// Stopping reports whether the running attempt has been asked for its last save.
func (m *Machine) Stopping() bool { return m.attempt.stopping }

// Runs reports whether a command is running under token. Only that command's requests may be served.
func (m *Machine) Runs(token fencing.Token) bool {
	return m.state == running && token == m.attempt.grant.Token
}
