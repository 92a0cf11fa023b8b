package observer

import (
	"context"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/gpufence/gpufence/lease"
	"github.com/gpufence/gpufence/lease/liveness"
)

// A host that streams its heartbeats seldom renews its Lease, and its stream may be broken at our
// end. So its silence counts only once we have summoned it through the Lease, which its agent watches.
// That leaves every verdict resting on the path that the canary proves.

// A rack's hosts can be summoned at once. Beyond that, verdicts wait their turn.
const summonsPerSecond, summonsBurst = 50, 300

// A streaming fleet takes arrivalTime for each host to dial a new observer, and leastArrivalTime if its agents had backed off.
const arrivalTime, leastArrivalTime = 3 * time.Millisecond, 5 * time.Second

// awaitStreams keeps a new observer from suspecting the hosts whose streams have not had time to reach it.
func (o *Observer) awaitStreams(until time.Time) {
	o.streamsDue = until
	for name, seen := range o.leases {
		if seen.awaited() {
			o.registry.Allow(name, until)
		}
	}
}

// sawStream notes a host's first direct heartbeat. While others keep arriving, the rest may only be in the queue.
func (o *Observer) sawStream(host string, now time.Time) {
	seen := o.leases[host]
	seen.arrived = true
	o.leases[host] = seen
	if left := o.streamsDue.Sub(now); left > 0 && left < leastArrivalTime*3/4 {
		o.awaitStreams(now.Add(leastArrivalTime))
	}
}

// Heartbeat takes one that came straight from a host. It reports false for a host that has no Lease.
func (o *Observer) Heartbeat(host string) bool {
	o.mu.Lock()
	var gap time.Duration
	seen, known := o.leases[host]
	if now := time.Now(); known {
		if gap = o.registry.Heartbeat(host, now); !seen.arrived {
			o.sawStream(host, now)
		}
	}
	news := o.registry.HasReady()
	o.mu.Unlock()
	if news {
		nudge(o.wake)
	}
	if gap > 0 && o.cfg.OnGap != nil {
		o.cfg.OnGap(host, gap)
	}
	return known
}

// answerTime is how long a summoned agent has. It is summoned when it becomes Suspect, so this delays no verdict.
func (o *Observer) answerTime() time.Duration { return o.cfg.Liveness.Duration / 4 }

// summoned returns when a silent host will have had its time to answer. It summons the host if need be.
func (o *Observer) summoned(ctx context.Context, host string) (time.Time, error) {
	at, needed := o.lastSummons(host)
	if !needed {
		return at, nil
	}
	if !o.summons.Allow() {
		return time.Now().Add(o.answerTime()), nil
	}
	ctx, cancel := context.WithTimeout(ctx, o.cfg.Liveness.BlindAfter())
	defer cancel()
	sent := time.Now()
	patch := fmt.Appendf(nil, `{"metadata":{"annotations":{%q:"%s-%d"}}}`, lease.AnnotationSummons, o.canary.name, sent.Sub(o.canary.epoch))
	// A deletion summons the agent too.
	if _, err := o.cfg.Leases.Patch(ctx, host, types.MergePatchType, patch, metav1.PatchOptions{}); err != nil && !apierrors.IsNotFound(err) {
		return time.Time{}, fmt.Errorf("summon: %w", err)
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	due := time.Now().Add(o.answerTime())
	if seen, known := o.leases[host]; known {
		seen.summons = summons{sent: sent, due: due}
		o.leases[host] = seen
	}
	return due, nil
}

type summons struct{ sent, due time.Time }

// lastSummons returns when the answer to this silence's summons is due, unless one is still needed.
func (o *Observer) lastSummons(host string) (due time.Time, needed bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	now, seen := time.Now(), o.leases[host]
	status, _ := o.registry.Status(host, now)
	if !seen.streams || status.State == liveness.Up {
		return time.Time{}, false
	}
	return seen.summons.due, !seen.summons.sent.After(now.Add(-status.Silence))
}
