// Package runner runs a command only while it holds a seat, and runs it again
// under each new token. It is what `gpufence run` does.
package runner

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"time"

	"github.com/gpufence/gpufence/fencing"
	"github.com/gpufence/gpufence/fencing/internal/proctree"
	"github.com/gpufence/gpufence/fencing/ledger"
)

// Exit codes that are the runner's own. 124 means what it does for timeout, and 126 and 127 what they do in a shell.
const (
	exitError       = 1
	exitFenced      = 3
	exitHung        = 124
	exitCannotRun   = 126
	exitNoSuchThing = 127
)

const releaseTimeout = 3 * time.Second

type runner struct {
	Config
	client *fencing.Client
	store  *storeView
	relay  *relay
}

// Run returns the code with which to exit, and an error if the runner itself failed.
// It reaps and kills every child of the calling process, which must have no others.
func Run(ctx context.Context, cfg Config) (int, error) {
	if err := proctree.Supported(); err != nil {
		return exitError, err
	}
	if err := cfg.Validate(); err != nil {
		return exitError, err
	}
	cfg.Log = cmp.Or(cfg.Log, slog.New(slog.DiscardHandler))
	// A spare should not find out about a mistyped command weeks later, when it is needed.
	if _, err := exec.LookPath(cfg.Command[0]); err != nil {
		return startFailureCode(err), err
	}
	if overrides := torchrunOverrides(cfg.Command, cfg.Terms.Size, os.Getenv); len(overrides) > 0 {
		cfg.Log.Warn("remove " + strings.Join(overrides, ", ") + ": gpufence gives torchrun the size, rank and master of each attempt, and restarts it; with these, a restart may hang or resume wrongly")
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	r := &runner{Config: cfg, relay: startRelay(ctx, cfg.Signals)}
	if err := r.connect(ctx); err != nil {
		return r.failure(err)
	}
	code, err := r.keepAttempting(ctx)
	if r.relay.stopping.Err() != nil {
		r.release(ctx)
	}
	return code, err
}

func (r *runner) connect(ctx context.Context) (err error) {
	if r.store, err = newStoreView(ctx, r.Terms.Store, r.Stage, r.Log); err != nil {
		return err
	}
	if r.Terms.Store = r.store.location(); r.Terms.Store == "" {
		r.Log.Warn("there is no store, so the command must fence its own writes")
	}
	if r.Terms.Address == "" {
		r.Terms.Address = ownAddress()
	}
	r.client, err = fencing.NewClient(fencing.Config{
		Connection: r.Connection, Fence: r.Fence, Terms: r.Terms, Progress: r.store.progress, Log: r.Log,
	})
	if err != nil {
		return err
	}
	if err := r.store.inspect(r.relay.stopping); err != nil {
		return err
	}
	go r.store.keepFollowing(ctx)
	return nil
}

func (r *runner) keepAttempting(ctx context.Context) (int, error) {
	for {
		grant, err := r.client.Claim(r.relay.stopping)
		if outcome, ok := errors.AsType[*fencing.Outcome](err); ok {
			return r.conclude(outcome)
		}
		if err != nil {
			return r.failure(err)
		}
		end, err := r.attempt(ctx, grant)
		if err != nil {
			return r.failure(err)
		}
		if end.Outcome != nil {
			return r.conclude(end.Outcome)
		}
		r.Log.Info("claiming again: " + end.Message)
	}
}

func (r *runner) conclude(outcome *fencing.Outcome) (int, error) {
	if outcome.ExitCode != 0 {
		return int(outcome.ExitCode), fmt.Errorf("the Fence failed: %s", outcome.Message)
	}
	r.Log.Info("finished: " + outcome.Message)
	return 0, nil
}

// stopped is how a runner that was told to stop ends: with its command's code, or the signal's.
type stopped struct{ code int }

func (s stopped) Error() string { return fmt.Sprintf("stopped with code %d", s.code) }

func (r *runner) failure(err error) (int, error) {
	stop, ok := errors.AsType[stopped](err)
	if !ok {
		stop, ok = errors.AsType[stopped](context.Cause(r.relay.stopping))
	}
	if ok {
		return stop.code, nil
	}
	if refusal, ok := errors.AsType[*fencing.APIError](err); ok && refusal.Status == http.StatusGone {
		return exitFenced, fmt.Errorf("%w: %s", fencing.ErrStale, refusal.Message)
	}
	return exitError, err
}

func (r *runner) release(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), releaseTimeout)
	defer cancel()
	if err := r.client.Release(ctx); err != nil {
		r.Log.Warn("could not release the seat; it is freed when this pod has gone", "error", err)
	}
}

func startFailureCode(err error) int {
	if errors.Is(err, exec.ErrNotFound) || errors.Is(err, os.ErrNotExist) {
		return exitNoSuchThing
	}
	return exitCannotRun
}

// unusable reports whether an error from the store would recur in any attempt.
func unusable(err error) bool {
	return errors.Is(err, ledger.ErrDamaged) || errors.Is(err, ledger.ErrOtherFence)
}
