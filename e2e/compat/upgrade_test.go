//go:build compat

package compat

import (
	"context"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpufence/gpufence/coordinator/api/v1alpha1"
	"github.com/gpufence/gpufence/e2e/internal/journal"
	"github.com/gpufence/gpufence/e2e/internal/rig"
)

func TestAnUpgradeKeepsWhatAReleasesCoordinatorSaved(t *testing.T) {
	forEachRelease(t, func(t *testing.T, old *version) {
		w := newWorld(t)
		w.installCRD(old)
		t.Cleanup(func() { w.installCRD(today) }) // the next test gets this control plane
		coordinator := w.as(old).StartCoordinator()
		w.AddHost("gpu-a")
		failed := w.failAJob(old)
		g, survivor := w.outliveAHost(old)
		_, term := w.AwaitLeader(0)
		coordinator.Stop(rig.Patience)
		saved, shown := w.saved(g.Job, failed), w.shown(old)

		w.installCRD(today)
		for _, job := range []*rig.Job{g.Job, failed} {
			rig.Must(t, w.Kube.Status().Update(t.Context(), w.fence(job), client.FieldValidation("Strict")))
		}
		expectNone(t, saved.missingFrom(t, w.saved(g.Job, failed)))
		expectNone(t, shown.missingFrom(t, w.shown(today)))

		attempt, handovers := g.Status().Attempt, strings.Count(w.history(), `"leader"`)
		w.as(today).Restart(coordinator)
		w.AwaitLeader(term)
		rig.Await(w, "the handover is saved", func() bool { return strings.Count(w.history(), `"leader"`) > handovers })
		g.trainTo(3, survivor)
		equal(t, attempt, g.Status().Attempt)
		// A new leader signs each status with its term, may word it anew, and counts the time that has passed.
		lasting := saved.without(".status.term =", ".status.message =", ".status.conditions[", ".usage.time =", ".usage.totals.time =")
		expectNone(t, lasting.missingFrom(t, w.saved(g.Job, failed)))

		w.revoke(today, g.Job)
		g.await(journal.Started, 4, survivor)
		equal(t, attempt+1, g.Status().Attempt)
		g.finish(survivor)
		expectNone(t, saved.with("history").missingFrom(t, w.saved(g.Job, failed)))
	})
}

// installCRD replaces the CRD in place, as Helm does.
func (w world) installCRD(v *version) {
	w.Helper()
	ctx := context.WithoutCancel(w.Context()) // it also runs in a clean-up
	crd := &unstructured.Unstructured{Object: decode(w.t, readFile(w.t, v.crd()))}
	installed := crd.DeepCopy()
	rig.Must(w, w.Kube.Get(ctx, client.ObjectKeyFromObject(crd), installed))
	crd.SetResourceVersion(installed.GetResourceVersion())
	rig.Must(w, w.Kube.Update(ctx, crd))
}

// failAJob leaves a Fence with an outcome.
func (w world) failAJob(v *version) *rig.Job {
	job := w.as(v).NewJob("failed")
	w.expectExit(job.Run(job.AddPod("failed", "gpu-a"), "--max-failures", "1", "--", "sh", "-c", "exit 7"), 7)
	return job
}

// outliveAHost leaves a job running that was revoked and then lost its host, and a history with every kind of entry.
func (w world) outliveAHost(v *version) (*gang, seat) {
	w.operate(v, "pause", "--reason", "a test", "--yes")
	w.operate(v, "resume", "--reason", "a test", "--yes")
	agent := w.as(v).AddHost("gpu-b")
	g := w.newGang("llama", 1, v)
	doomed := g.join(v, "doomed", "gpu-b")
	g.trainTo(1, doomed)
	w.revoke(v, g.Job)
	g.await(journal.Started, 2, doomed)

	survivor := g.join(v, "survivor", "gpu-a")
	g.AwaitSpares(1)
	doomed.runner.Kill()
	w.KillHost(agent)
	g.await(journal.Started, 2, survivor)
	rig.Await(w, "the verdict is saved, and the lost pod is dealt with", func() bool {
		return strings.Contains(w.history(), v1alpha1.EventDead) && len(g.Status().Condemned) == 0
	})
	return g, survivor
}

// saved is every field of the jobs' Fences and of the coordinators' history.
func (w world) saved(jobs ...*rig.Job) facts {
	f := factsOf("history", decode(w.t, w.history()))
	for _, job := range jobs {
		fence := w.fence(job).Object
		f.addDocument(job.Name, object{"spec": field[object](fence, "spec"), "status": fence["status"]})
	}
	return f
}

// shown is what a CLI tells of them, with no coordinator running.
func (w world) shown(v *version) (f facts) {
	for _, line := range []string{"fences -A", "explain jobs/llama", "explain jobs/failed", "explain host/gpu-b"} {
		f.addDocument(line, decode(w.t, w.operate(v, strings.Fields(line+" -o json")...)))
	}
	return f.without(".metadata.") // that is the API server's, and changes with each write
}
