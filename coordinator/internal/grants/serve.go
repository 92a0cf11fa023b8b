package grants

import (
	"context"
	"fmt"
	"net/http"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/gpufence/gpufence/coordinator/api/v1alpha1"
	"github.com/gpufence/gpufence/coordinator/internal/seating"
	"github.com/gpufence/gpufence/fencing"
)

// Caller is an authenticated pod.
type Caller struct {
	Namespace string
	v1alpha1.PodRef
}

// Serve answers a call, and holds it until the given time while there is no news.
// If ctx ends before there is anything true to say, it fails. A refusal is a *fencing.APIError.
func (o *Office) Serve(ctx context.Context, who Caller, fence string, call seating.Call, until time.Time) (reply fencing.Reply, err error) {
	key := types.NamespacedName{Namespace: who.Namespace, Name: fence}
	pod, refusal, err := o.authorize(ctx, who, key)
	if err != nil {
		return fencing.Reply{}, err
	}
	if refusal != nil && call.Refused && call.Verb == fencing.VerbClaim {
		o.cfg.Metrics.RefusedByStore.Inc()
	}
	// A pod that has been deleted or has lost its label may learn one thing: that it must stop.
	if refusal != nil && call.Verb != fencing.VerbWatch && (call.Verb == fencing.VerbClaim || refusal.Status != http.StatusGone) {
		return fencing.Reply{}, refusal
	}
	o.withDesk(key, func(d *desk) {
		visit := visit{office: o, desk: d, key: key, pod: pod, call: call, until: until}
		if refusal == nil && call.Verb != fencing.VerbCheck {
			reply, err = visit.attend(ctx)
		} else {
			reply, _, err = visit.await(ctx)
		}
	})
	if call.Verb == fencing.VerbCheck && reply.State == fencing.StateEnded {
		o.cfg.Metrics.RefusedByCheck.Inc()
	}
	switch {
	case refusal == nil || err != nil:
		return reply, err
	case reply.State == fencing.StateEnded || reply.State == fencing.StateReleased:
		return fencing.Reply{State: reply.State, Message: refusal.Message}, nil
	}
	return fencing.Reply{}, refusal
}

// Knows reports whether a pod is among the fenced ones. It makes no request, so a new pod may not be yet.
func (o *Office) Knows(who Caller) bool {
	pod, _ := getPod(o.closed, o.cfg.Cache, who.Namespace, who.PodRef)
	return pod != nil
}

// authorize lets a pod call only about the Fence that its label names.
func (o *Office) authorize(ctx context.Context, who Caller, key types.NamespacedName) (_ seating.Pod, refusal *fencing.APIError, _ error) {
	pod, err := getPod(ctx, o.cfg.Cache, who.Namespace, who.PodRef)
	if labelled, _ := fenceOf(pod); err == nil && labelled != key {
		if !o.lookups.Allow(who.Namespace, time.Now()) {
			return seating.Pod{}, nil, refuse(http.StatusTooManyRequests, "namespace %s may make %v calls a second from pods that are deleted or lack the Fence's label", who.Namespace, o.lookups.PerSecond)
		}
		pod, err = getPod(ctx, o.cfg.Client, who.Namespace, who.PodRef)
	}
	switch labelled, _ := fenceOf(pod); {
	case err != nil:
		return seating.Pod{}, nil, fmt.Errorf("look up the calling pod: %w", err)
	case pod == nil:
		refusal = refuse(http.StatusGone, "pod %s has been deleted", who.Pod)
	case labelled != key:
		refusal = refuse(http.StatusForbidden, "pod %s may use Fence %s only if it is labelled %s=%s", who.Pod, key.Name, v1alpha1.LabelFence, key.Name)
	default:
		return describePod(pod), nil, nil
	}
	return seating.Pod{PodRef: who.PodRef}, refusal, nil
}

// visit is one poll at a desk.
type visit struct {
	office *Office
	desk   *desk
	key    types.NamespacedName
	pod    seating.Pod
	call   seating.Call
	until  time.Time
}

// attend is await for a call that counts in decisions.
func (v visit) attend(ctx context.Context) (fencing.Reply, error) {
	caller, news, err := v.desk.arrive(v.pod.UID, v.call)
	if err != nil {
		return fencing.Reply{}, refuse(http.StatusConflict, "%v", err)
	}
	if news {
		v.office.fences.Add(v.key)
		if v.call.Refused && v.call.Verb == fencing.VerbClaim && v.desk.firstRefusal(caller) {
			v.office.cfg.Metrics.RefusedByStore.Inc()
		}
	}
	reply, answered, err := v.await(ctx)
	v.desk.leave(caller, err == nil && !answered)
	if v.call.Verb == fencing.VerbClaim && !answered {
		// A spare that stops polling must stop being counted, though nothing else may happen for days.
		time.AfterFunc(linger, func() {
			if v.desk.lapsed(caller) {
				v.office.fences.Add(v.key)
			}
		})
	}
	return reply, err
}

func (v visit) await(ctx context.Context) (reply fencing.Reply, answered bool, err error) {
	held := time.NewTimer(time.Until(v.until))
	defer held.Stop()
	for {
		notice := v.desk.read()
		var timeout <-chan time.Time
		if notice.saved != nil {
			reply, answered, err = notice.saved.Answer(v.call, v.pod, v.host())
		}
		switch {
		case err != nil:
			return fencing.Reply{}, true, refuse(http.StatusGone, "%v", err)
		case notice.saved == nil:
			v.office.fences.Add(v.key)
		case reply.State == fencing.StateUnknown && notice.readAt.Before(v.call.Since):
			// This answer restarts a job, so it may not rest on a cache.
			v.desk.setDoubted(true)
			v.office.fences.Add(v.key)
		case answered:
			return reply, true, nil
		default:
			timeout = held.C
		}
		select {
		case <-notice.outdated:
		case <-timeout:
			return reply, false, nil
		case <-v.office.closed.Done():
			return fencing.Reply{}, false, ErrClosed
		case <-ctx.Done():
			return fencing.Reply{}, false, fmt.Errorf("read the Fence: %w", ctx.Err())
		}
	}
}

// host matters only to a claim, and checks are too many to look it up for nothing.
func (v visit) host() seating.Host {
	if v.call.Verb != fencing.VerbClaim {
		return seating.Host{}
	}
	return v.office.cfg.Hosts.Seating(v.pod.Host)
}

func refuse(status int, format string, args ...any) *fencing.APIError {
	return &fencing.APIError{Status: status, Message: fmt.Sprintf(format, args...)}
}
