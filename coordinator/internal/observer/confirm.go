package observer

import (
	"context"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const maxLiveReads = 16

// confirm makes the live read that precedes a Dead verdict. reads bounds how many run at once.
func (o *Observer) confirm(ctx context.Context, host string, reads chan struct{}) {
	reads <- struct{}{}
	defer func() { <-reads }()
	var alive bool
	due, err := o.summoned(ctx, host)
	if err == nil && time.Now().Before(due) {
		o.update(func(time.Time) { o.registry.Postpone(host, due) })
		return
	}
	if err == nil {
		alive, err = o.signOfLife(ctx, host)
	}
	if err != nil && ctx.Err() == nil {
		o.cfg.Log.Warn("could not confirm a verdict, so it waits", "host", host, "error", err)
	}
	o.update(func(now time.Time) {
		if alive || err != nil {
			o.registry.Postpone(host, now.Add(o.cfg.Liveness.BlindAfter()/2))
		} else {
			o.registry.Confirm(host, now)
		}
	})
}

// signOfLife leaves a renewal that it finds for the watch to deliver. Two sources
// could bring renewals out of order, and each change back would count as another.
func (o *Observer) signOfLife(ctx context.Context, host string) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, o.cfg.Liveness.BlindAfter())
	defer cancel()
	o.mu.Lock()
	watched := o.leases[host].renewTime
	o.mu.Unlock()

	item, err := o.cfg.Leases.Get(ctx, host, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err):
	case err != nil:
		return false, err
	case !renewTime(item).IsZero() && !renewTime(item).Equal(watched):
		return true, nil
	}
	if o.cfg.Vouch == nil {
		return false, nil
	}
	return o.cfg.Vouch(ctx, host)
}
