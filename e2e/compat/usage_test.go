//go:build compat

package compat

import (
	"encoding/json"
	"testing"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpufence/gpufence/coordinator/api/v1alpha1"
	"github.com/gpufence/gpufence/e2e/internal/rig"
)

func TestTotalsAndTokensSurviveACollectionAndARollback(t *testing.T) {
	forEachRelease(t, func(t *testing.T, old *version) {
		w := newWorld(t)
		coordinator := w.as(today).StartCoordinator()
		w.AddHost("gpu-a")
		replace := func(v *version, flags ...string) {
			_, term := w.AwaitLeader(0)
			coordinator.Stop(rig.Patience)
			coordinator = w.as(v).Restart(coordinator, flags...)
			w.AwaitLeader(term)
		}
		job := w.NewJob("llama")
		// Each run fails once, and so takes two attempts.
		run := func(name string, attempt int64) {
			pod := job.AddPod(name, "gpu-a")
			w.expectExit(w.as(old).NewJob(job.Name).Run(pod, "--", "sh", "-c", `case $GPUFENCE_TOKEN in a[135]-*) exit 1; esac`), 0)
			rig.Must(t, w.Kube.Delete(t.Context(), pod.Pod, client.GracePeriodSeconds(0)))
			equal(t, attempt, job.Status().Attempt)
		}
		expectCounted := func(want int) {
			var report struct {
				Total struct{ Interruptions, PartlyUnknown int }
			}
			rig.Must(t, json.Unmarshal([]byte(w.operate(today, "report", "-o", "json")), &report))
			equal(t, [2]int{want, want}, [2]int{report.Total.Interruptions, report.Total.PartlyUnknown})
		}

		run("first", 2)
		replace(today, "--collect-after", "1ms")
		rig.Await(w, "the Fence is collected", func() bool { return !w.Get(rig.JobNamespace, job.Name, &v1alpha1.Fence{}) })
		expectCounted(1)

		replace(old)
		run("second", 4)
		counted := 2
		if old.isFirst() {
			counted = 1
		}
		expectCounted(counted)

		replace(today)
		run("third", 6)
		expectCounted(counted + 1)
	})
}
