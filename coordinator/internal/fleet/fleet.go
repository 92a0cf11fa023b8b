// Package fleet joins what the observer sees of hosts with their Nodes. Every
// replica keeps a Fleet; the leader also runs a Warden, which writes verdicts down.
package fleet

import (
	"context"
	"fmt"
	"hash/fnv"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/cache"

	"github.com/gpufence/gpufence/coordinator/internal/metrics"
	"github.com/gpufence/gpufence/coordinator/internal/observer"
	"github.com/gpufence/gpufence/coordinator/internal/seating"
	"github.com/gpufence/gpufence/coordinator/internal/work"
	"github.com/gpufence/gpufence/lease/liveness"
)

// Config wires a Fleet.
type Config struct {
	// Observer's Background, OnChange, OnFault, OnBrake, OnReboot and OnGap are set by the Fleet.
	Observer      observer.Config
	Cache         cache.Cache
	HostNamespace string
	TaintKey      string
	Faults        Faults
	// ForgetAfter is how long a Dead host that has no Node is remembered.
	ForgetAfter time.Duration
	// ObserveOnly reports verdicts and leaves Nodes alone.
	ObserveOnly bool
	Metrics     *metrics.Metrics
}

// Fleet is one replica's knowledge of the hosts.
type Fleet struct {
	*observer.Observer
	cfg    Config
	warden atomic.Pointer[Warden]
	// removed holds the hosts whose Node was seen to be deleted.
	removed sync.Map
	tally   tally
	// holds is the summary as of the brake's last change. It belongs to the observer's loop.
	holds liveness.Summary
}

// New returns a Fleet that knows no hosts yet.
func New(cfg Config) (*Fleet, error) {
	f := &Fleet{cfg: cfg}
	hooks := cfg.Observer
	hooks.Background = f.background
	hooks.OnChange = f.hostChanged
	hooks.OnFault = f.faultChanged
	hooks.OnBrake = f.brakeChanged
	hooks.OnReboot = f.touch
	hooks.OnGap = f.sawGap
	var err error
	f.Observer, err = observer.New(hooks)
	return f, err
}

// Start observes until ctx ends. The cache must have synced.
func (f *Fleet) Start(ctx context.Context) error {
	if err := work.Watch(ctx, f.cfg.Cache, &corev1.Node{}, f.nodeChanged); err != nil {
		return err
	}
	var forgetting sync.WaitGroup
	defer forgetting.Wait()
	forgetting.Go(func() { f.keepForgetting(ctx) })
	f.Run(ctx)
	return nil
}

// Seating describes a host for a decision about seats.
func (f *Fleet) Seating(name string) seating.Host {
	host, _ := f.Host(name)
	described := seating.Host{Status: host.Status, Held: (host.Fault != "" || host.State == liveness.Suspect) && f.Summary().Holding()}
	if !host.HasLease {
		return described
	}
	digest := fnv.New32a()
	_, _ = fmt.Fprintln(digest, host.BootID)
	if node := f.node(name); node != nil {
		_, _ = fmt.Fprintln(digest, node.UID, node.Status.NodeInfo.BootID)
	}
	described.Boot = fmt.Sprintf("%08x", digest.Sum32())
	return described
}

func (f *Fleet) hostChanged(change liveness.Change) {
	if change.State == liveness.Dead {
		f.sawDeath(change)
	}
	if _, removed := f.removed.Load(change.Host); change.State == liveness.Up && !removed && f.node(change.Host) == nil {
		f.SetLeaving(change.Host, false)
	}
	f.touch(change.Host)
	if warden := f.warden.Load(); warden != nil {
		warden.announceChange(change)
	}
}

func (f *Fleet) faultChanged(status liveness.Status) {
	f.touch(status.Host)
	if warden := f.warden.Load(); warden != nil {
		warden.announceFault(status)
	}
}

func (f *Fleet) brakeChanged(now liveness.Summary) {
	if warden := f.warden.Load(); warden != nil {
		warden.announceHolds(f.holds, now)
	}
	f.holds = now
	for _, name := range f.troubled() {
		f.touch(name)
	}
}

// troubled returns the hosts that are not Up or have a fault.
func (f *Fleet) troubled() []string {
	return slices.Concat(f.Hosts(liveness.Suspect, liveness.Dead), f.Faulty())
}

// touch has the leader look again at all that depends on a host.
func (f *Fleet) touch(name string) {
	if warden := f.warden.Load(); warden != nil {
		warden.touch(name)
	}
}

func (f *Fleet) keepForgetting(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(f.cfg.Observer.Liveness.Duration):
		}
		for _, name := range f.Hosts(liveness.Dead) {
			if !f.goneForGood(name) {
				continue
			}
			f.touch(name) // the leader deletes its Lease, without which it can be forgotten
			f.Forget(name)
			if _, known := f.Host(name); !known {
				f.removed.Delete(name)
			}
		}
	}
}

// goneForGood waits a duration even after a Node's removal, in which the host's seats are revoked.
func (f *Fleet) goneForGood(name string) bool {
	host, _ := f.Host(name)
	if host.State != liveness.Dead || host.Hearsay {
		return false
	}
	node := f.node(name)
	if _, removed := f.removed.Load(name); removed || node != nil && retired(node) {
		return time.Since(host.Since) > f.cfg.Observer.Liveness.Duration
	}
	return node == nil && time.Since(host.Since) > f.cfg.ForgetAfter
}
