package runner

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"syscall"
	"time"

	"github.com/gpufence/gpufence/fencing"
	"github.com/gpufence/gpufence/fencing/internal/proctree"
)

// attempt is one seat's part in one grant.
type attempt struct {
	*runner
	grant fencing.Grant
	// ended delivers the coordinators' word that the attempt is over, which is then kept in end.
	ended <-chan fencing.End
	end   *fencing.End
	// stopWatching must be called before any other call to the coordinators, which heed a pod's latest.
	stopWatching func()
	// refusal is the store's word that the token may not write.
	refusal error
	// unsaved is why the runner could not commit the command's last save.
	unsaved error
	hung    bool
}

// attempt runs the command under one grant. When it returns, nothing of the command is left.
func (r *runner) attempt(ctx context.Context, grant fencing.Grant) (fencing.End, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	a := &attempt{runner: r, grant: grant}
	a.watch(ctx)
	defer a.stopWatching()

	var folders folders
	err := a.unlessEnded(r.relay.stopping, func(ctx context.Context) (err error) {
		folders, err = r.store.open(ctx, r.Fence, grant)
		return err
	})
	if a.end != nil {
		return *a.end, nil
	}
	if err != nil {
		return a.storeFailed(err)
	}
	r.Log.Info("starting the command", "token", grant.Token, "rank", grant.Rank, "size", grant.Size, "resume", cmp.Or(folders.resume, "none"))
	facts := r.facts(grant, folders)
	tree, err := r.relay.start(fillIn(r.Command, facts), r.environment(facts))
	if err != nil {
		if r.relay.stopping.Err() != nil {
			return fencing.End{}, err
		}
		return a.finish(fencing.Result{ExitCode: int32(startFailureCode(err)), Fatal: true, Detail: err.Error()})
	}
	chores := a.startChores(ctx, folders)
	a.supervise(ctx, tree)
	r.killAll(tree)
	a.completeChores(ctx, chores, tree.ExitCode())
	return a.report(tree.ExitCode())
}

func (a *attempt) watch(ctx context.Context) {
	ctx, cancel := context.WithCancel(ctx)
	ended, stopped := make(chan fencing.End, 1), make(chan struct{})
	go func() {
		defer close(stopped)
		if end, err := a.client.Watch(ctx, a.grant.Token); err == nil {
			ended <- end
		}
	}()
	a.ended, a.stopWatching = ended, func() { cancel(); <-stopped }
}

// unlessEnded cuts work short if the attempt ends, as its host may die while another seat is restoring.
func (a *attempt) unlessEnded(ctx context.Context, work func(context.Context) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	done := make(chan error, 1)
	go func() { done <- work(ctx) }()
	select {
	case err := <-done:
		return err
	case end := <-a.ended:
		a.end = &end
		cancel()
		return <-done
	}
}

// supervise returns when the command has exited or must be killed.
func (a *attempt) supervise(ctx context.Context, tree *proctree.Tree) {
	pace := a.newPace()
	defer pace.stop()
	var overtime <-chan time.Time
	for {
		head, changed := a.store.snapshot()
		if a.refusal = a.store.refusal(a.grant.Token); a.refusal != nil {
			a.Log.Warn("killing the command", "cause", a.refusal)
			return
		}
		pace.saw(head.Commits)
		select {
		case <-changed:
		case <-tree.Exited():
			return
		case <-ctx.Done():
			return
		case end := <-a.ended:
			if a.end = &end; !a.allowLastSave(tree, &overtime) {
				return
			}
		case <-overtime:
			a.Log.Warn("killing the command, which did not stop in time")
			return
		case <-pace.warning.C:
			a.Log.Warn(pace.warn(a.whyNoCommit()))
		case <-pace.deadline.C:
			committedJustNow := a.store.latest(ctx).Commits > head.Commits
			if !committedJustNow && a.relay.stopping.Err() == nil {
				a.hung = true
				a.Log.Warn("killing the command: " + a.describeHang())
				return
			}
		}
	}
}

// allowLastSave reports whether the command may run on, now that its attempt has ended.
func (a *attempt) allowLastSave(tree *proctree.Tree, overtime *<-chan time.Time) bool {
	switch {
	case a.relay.stopping.Err() != nil:
		// The command is making its last save, and the next attempt waits for it.
	case a.end.Graceful:
		a.Log.Info("stopping the command: "+a.end.Message, "timeout", a.StopTimeout)
		tree.Signal(syscall.SIGTERM)
		*overtime = time.After(a.StopTimeout)
	default:
		a.Log.Warn("killing the command: " + a.end.Message)
		return false
	}
	return true
}

func (a *attempt) describeHang() string {
	return fmt.Sprintf("nothing was committed for %v, so it is taken to hang", a.CommitDeadline)
}

// killAll waits however long it takes: a survivor may hold the GPU that the next attempt needs.
func (r *runner) killAll(tree *proctree.Tree) {
	gone := tree.Kill()
	select {
	case <-gone:
	case <-time.After(10 * time.Second):
		r.Log.Warn("some of the command's processes have outlived SIGKILL, as happens in a hung driver or mount; waiting for them")
		<-gone
	}
}

// report turns the command's exit into the attempt's end.
func (a *attempt) report(code int) (fencing.End, error) {
	if a.relay.stopping.Err() != nil {
		if code == 0 {
			// The command stopped when asked. Passing 0 on would have a Job count its work as done.
			return fencing.End{}, context.Cause(a.relay.stopping)
		}
		return fencing.End{}, stopped{code}
	}
	// The command may have exited because it was fenced, or have committed just now.
	a.store.refresh(a.relay.stopping)
	switch refusal := cmp.Or(a.refusal, a.store.refusal(a.grant.Token)); {
	case a.end != nil:
		return *a.end, nil
	case refusal != nil:
		return a.storeFailed(refusal)
	case a.hung:
		return a.finish(fencing.Result{ExitCode: exitHung, Detail: a.describeHang()})
	case a.unsaved != nil && code == 0:
		return a.storeFailed(fmt.Errorf("the command succeeded, but its last save is not committed: %w", a.unsaved))
	}
	a.Log.Info("the command exited", "code", code)
	if head, _ := a.store.snapshot(); code == 0 && a.Terms.Store != "" && len(head.Checkpoints) == 0 && a.grant.Size == 1 {
		a.Log.Warn("the command has committed nothing; " + a.whyNoCommit())
	}
	return a.finish(fencing.Result{ExitCode: int32(code), Fatal: code != 0 && slices.Contains(a.FatalExitCodes, code)})
}

func (a *attempt) storeFailed(err error) (fencing.End, error) {
	if errors.Is(err, fencing.ErrStale) {
		a.store.noteRefused(a.grant.Token)
		return fencing.End{Message: err.Error()}, nil
	}
	if a.relay.stopping.Err() != nil {
		return fencing.End{}, err
	}
	a.Log.Error("cannot use the store", "error", err)
	return a.finish(fencing.Result{ExitCode: exitError, Fatal: unusable(err), Detail: err.Error()})
}

func (a *attempt) finish(result fencing.Result) (fencing.End, error) {
	a.stopWatching()
	return a.client.Finish(a.relay.stopping, a.grant.Token, result)
}
