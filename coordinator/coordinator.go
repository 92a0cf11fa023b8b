// Package coordinator is one replica of the gpufence control plane. Every replica
// observes the hosts and serves the API. The leader writes verdicts down and grants tokens.
package coordinator

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"log/slog"
	"os"
	"strings"
	"sync/atomic"

	"k8s.io/client-go/rest"
	ctrlmetrics "sigs.k8s.io/controller-runtime/pkg/metrics"

	"github.com/gpufence/gpufence/coordinator/internal/metrics"
)

var errRewound = errors.New("the API server's history may have gone backwards, as after an etcd restore")

// Run is a replica until ctx ends. A process may call it once.
func Run(ctx context.Context, kube *rest.Config, opts Options) error {
	if err := opts.Validate(); err != nil {
		return err
	}
	opts.Log = cmp.Or(opts.Log, slog.New(slog.DiscardHandler))
	var current atomic.Pointer[replica]
	counts := metrics.New(ctrlmetrics.Registry, func() metrics.State { return current.Load().state() })
	var highestTerm int32
	for rewound := false; ; rewound = true {
		life, end := context.WithCancelCause(ctx)
		r := &replica{Options: opts, identity: newIdentity(), key: rand.Text(), metrics: counts, earlierTerm: highestTerm, rewound: rewound, restart: end}
		err := r.assemble(life, kube)
		if err == nil {
			current.Store(r)
			err = r.manager.Start(life)
		}
		end(nil)
		if err != nil || !errors.Is(context.Cause(life), errRewound) {
			return err
		}
		// Watches from the old history would wait in silence for revisions that have yet to come again.
		opts.Log.Warn("starting afresh", "cause", errRewound)
		highestTerm = max(highestTerm, r.election.HighestSeen())
	}
}

// newIdentity is never the same twice: neither a shared host name nor a restart may pass for the leader.
func newIdentity() string {
	host, _ := os.Hostname()
	return cmp.Or(os.Getenv("POD_NAME"), host) + "_" + strings.ToLower(rand.Text()[:8])
}
