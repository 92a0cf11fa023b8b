package grants

import (
	"context"
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/events"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"

	"github.com/gpufence/gpufence/coordinator/api/v1alpha1"
	"github.com/gpufence/gpufence/coordinator/internal/metrics"
	"github.com/gpufence/gpufence/coordinator/internal/seating"
	"github.com/gpufence/gpufence/fencing"
	"github.com/gpufence/gpufence/lease/liveness"
)

// frozenCache never hears of a change.
type frozenCache struct {
	cache.Informers
	client.Reader
}

type healthyHosts struct{ Hosts }

func (healthyHosts) Seating(string) seating.Host {
	return seating.Host{Status: liveness.Status{State: liveness.Up}, Boot: "boot"}
}

func apiWith(t *testing.T, pod *corev1.Pod) client.Client {
	scheme, builder := runtime.NewScheme(), runtime.NewSchemeBuilder(corev1.AddToScheme, v1alpha1.AddToScheme)
	if err := builder.AddToScheme(scheme); err != nil {
		t.Fatal(err)
	}
	return fake.NewClientBuilder().WithScheme(scheme).WithObjects(pod.DeepCopy()).
		WithStatusSubresource(&v1alpha1.Fence{}).WithIndex(&corev1.Pod{}, byFence, fenceLabel).Build()
}

func TestTheDeletionOfAFenceThatTheCacheNeverHeldIsNoticed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pod := &corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{Namespace: "jobs", Name: "worker", UID: "uid", Labels: map[string]string{v1alpha1.LabelFence: "llama"}},
			Spec:       corev1.PodSpec{NodeName: "gpu-a"},
		}
		api, log := apiWith(t, pod), slog.New(slog.DiscardHandler)
		o := New(t.Context(), Config{
			Term: 1, Cache: frozenCache{Reader: apiWith(t, pod)}, Client: api, Hosts: healthyHosts{},
			Events: &events.FakeRecorder{}, Metrics: metrics.New(prometheus.NewRegistry(), nil), Log: log,
		})
		defer o.evictions.ShutDown()
		go o.fences.Run(t.Context(), 1, log, o.reconcile)
		call := func(verb fencing.Verb, token fencing.Token) fencing.Reply {
			ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
			defer cancel()
			call := seating.Call{Verb: verb, Since: time.Now(), Request: fencing.Request{Runner: "r", Token: token}}
			reply, err := o.Serve(ctx, Caller{Namespace: pod.Namespace, PodRef: describePod(pod).PodRef}, "llama", call, time.Now().Add(2*uncachedInterval))
			if err != nil {
				t.Fatal(err)
			}
			return reply
		}

		token := call(fencing.VerbClaim, fencing.Token{}).Grant.Token
		if reply := call(fencing.VerbWatch, token); reply.State != fencing.StateCurrent {
			t.Fatalf("while the Fence stands: %+v", reply)
		}
		if err := api.Delete(t.Context(), &v1alpha1.Fence{ObjectMeta: metav1.ObjectMeta{Namespace: "jobs", Name: "llama"}}); err != nil {
			t.Fatal(err)
		}
		if reply := call(fencing.VerbWatch, token); reply.State != fencing.StateUnknown {
			t.Fatalf("after its deletion: %+v", reply)
		}
	})
}
