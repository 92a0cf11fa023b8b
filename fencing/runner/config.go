package runner

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/gpufence/gpufence/fencing"
	"github.com/gpufence/gpufence/fencing/internal/machine"
	"github.com/gpufence/gpufence/fencing/ledger"
	"github.com/gpufence/gpufence/fencing/store"
)

// DefaultStorePatience outlasts most outages of an object store or a file server.
const DefaultStorePatience = 10 * time.Minute

// Config describes a job.
type Config struct {
	Connection fencing.Connection
	Fence      string
	// Terms must give a Size and MaxFailures. Without a Store, the command must fence its own writes.
	Terms   fencing.Terms
	Command []string
	// Program is the path of the gpufence CLI, which the command gets as $GPUFENCE_BIN and on
	// its PATH. If it is empty, the command inherits both as they are.
	Program string
	// FatalExitCodes fail the Fence without a restart.
	FatalExitCodes []int
	// StopTimeout is how long the command has for a last save, when its attempt ends with every seat
	// still able to take part. After a signal to the runner there is no limit but the sender's.
	StopTimeout time.Duration
	// MasterPort is where rank 0's torchrun listens. Zero means DefaultMasterPort.
	MasterPort int

	// Keep, unless zero, is how many checkpoints to keep after each commit.
	Keep int
	// KeepEvery, unless zero, keeps for good each checkpoint whose step is a multiple of it.
	KeepEvery int64
	// Stage, if set, is a local folder in which the command saves, and to which its resume point is copied.
	Stage string
	// FetchOnDemand copies only those files of the resume point that the command asks for, when it asks.
	FetchOnDemand bool
	// Snapshots, if set, is a local folder for the snapshots that the command takes, and for copies of another seat's.
	Snapshots string
	// CommitOn, if set, is a file that the command writes last in each checkpoint's folder. The runner then commits it.
	CommitOn  string
	Checksums bool
	// StopOnDamage fails the job if its resume point is damaged, instead of resuming from an earlier checkpoint.
	StopOnDamage bool
	// StorePatience is how long a save waits for a store that is unavailable. Zero means DefaultStorePatience.
	StorePatience time.Duration
	// HangTimeout, unless zero, ends an attempt whose trainer has reported a step and then stands still for this long.
	HangTimeout time.Duration
	// Preflight, if set, is a shell command that checks the host. While it fails, the pod takes no seat.
	Preflight string
	// PreflightTimeout is how long that may take. Zero means DefaultPreflightTimeout.
	PreflightTimeout time.Duration
	// CommitDeadline, unless zero, fails an attempt that goes this long without a commit.
	CommitDeadline time.Duration
	// WarnAfter, unless zero, is when to warn of an attempt that has yet to commit.
	WarnAfter time.Duration

	// Signals are passed to the command. SIGTERM and SIGINT ask it for a last save, and then end the runner.
	Signals <-chan os.Signal
	// Log may be nil.
	Log *slog.Logger
}

// Validate reports what is wrong with c, without any I/O.
func (c Config) Validate() error {
	switch {
	case len(c.Command) == 0:
		return errors.New("there is no command to run; write it after --")
	case c.Terms.Size < 1:
		return fmt.Errorf("the size must be at least 1, not %d", c.Terms.Size)
	case c.Terms.MaxFailures < 1:
		return fmt.Errorf("the number of failures to allow must be at least 1, not %d", c.Terms.MaxFailures)
	case slices.ContainsFunc(c.FatalExitCodes, func(code int) bool { return code < 1 || code > 255 }):
		return fmt.Errorf("fatal exit codes must lie between 1 and 255, unlike %v", c.FatalExitCodes)
	case c.StopTimeout < 0 || c.CommitDeadline < 0 || c.WarnAfter < 0 || c.StorePatience < 0:
		return errors.New("the stop timeout, the commit deadline, the patience with the store and the time until a warning cannot be negative")
	case c.HangTimeout != 0 && c.HangTimeout < time.Second:
		return fmt.Errorf("the hang timeout must be at least 1s, unlike %v", c.HangTimeout)
	case c.PreflightTimeout < 0:
		return errors.New("the preflight check's time limit cannot be negative")
	case c.MasterPort < 0 || c.MasterPort > math.MaxUint16:
		return fmt.Errorf("%d is not a port", c.MasterPort)
	}
	return cmp.Or(c.validateStore(), validatePlaceholders(c.Command, c.Terms.Store != ""),
		fencing.Config{Connection: c.Connection, Fence: c.Fence, Terms: c.Terms}.Validate())
}

const howToGiveStore = "give the pod the annotation gpufence.dev/store, or use --store"

func (c Config) validateStore() error {
	switch {
	case c.Keep < 0:
		return fmt.Errorf("at least 1 checkpoint must be kept, not %d", c.Keep)
	case c.KeepEvery < 0:
		return fmt.Errorf("the steps to keep for good must be multiples of at least 1, not of %d", c.KeepEvery)
	case c.CommitOn != "" && (!filepath.IsLocal(c.CommitOn) || filepath.Clean(c.CommitOn) == "." || strings.ContainsAny(c.CommitOn, "*?")):
		return fmt.Errorf("the marker %q must be one file's name within a checkpoint's folder, such as .metadata", c.CommitOn)
	case c.CommitOn != "" && c.Stage != "" && c.Terms.Size > 1:
		return errors.New("a gang cannot commit on a marker with a stage, since only one seat would see the marker")
	case c.FetchOnDemand && c.Stage == "":
		return errors.New("fetching on demand needs a stage; without one, the command reads the store itself")
	case c.FetchOnDemand && strings.Contains(strings.Join(c.Command, " "), resumePlaceholder):
		return fmt.Errorf("with fetching on demand, %s would name a folder that lacks its files; "+
			"have the command get the folder from `gpufence checkpoint fetch` or gpufence.resume_path()", resumePlaceholder)
	case c.Terms.Store != "":
		_, err := store.ParseAddress(c.Terms.Store)
		return cmp.Or(err, store.ValidateFolder("stage", c.Stage), store.ValidateFolder("the snapshots' folder", c.Snapshots))
	case c.Keep > 0 || c.KeepEvery > 0 || c.Stage != "" || c.CommitOn != "" || c.CommitDeadline > 0:
		return errors.New("GPUFENCE_KEEP, _KEEP_EVERY, _STAGE, _COMMIT_ON and _COMMIT_DEADLINE need a store, as do their flags; " + howToGiveStore)
	case c.Snapshots != "":
		return errors.New("snapshots need a store, in which the seats agree on the one to resume from; " + howToGiveStore)
	}
	return nil
}

func (c Config) forMachine() machine.Config {
	return machine.Config{
		HasStore: c.Terms.Store != "", Size: c.Terms.Size, CommitsOnMarker: c.CommitOn != "", FatalExitCodes: c.FatalExitCodes,
		StopTimeout: c.StopTimeout, CommitDeadline: c.CommitDeadline, WarnAfter: c.WarnAfter, WhyNoCommit: c.whyNoCommit(),
		HangTimeout: c.HangTimeout, HasPreflight: strings.TrimSpace(c.Preflight) != "",
	}
}

func (c Config) commitOptions() ledger.CommitOptions {
	return ledger.CommitOptions{Checksums: c.Checksums, KeepEvery: c.KeepEvery}
}
