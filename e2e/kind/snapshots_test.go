//go:build kind

package kind

import (
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"
	"time"

	batchv1 "k8s.io/api/batch/v1"

	"github.com/gpufence/gpufence/coordinator/api/v1alpha1"
	"github.com/gpufence/gpufence/e2e/internal/journal"
	"github.com/gpufence/gpufence/e2e/internal/rig"
)

// torchJob is the example Job with its launcher and its snapshots, and a script that keeps a journal.
func (w *workload) torchJob() *batchv1.Job {
	job := w.torchrunJob(3)
	script, err := os.ReadFile(filepath.Join(env.root, "e2e/trainer/torch_job.py"))
	rig.Must(w, err)
	rig.Must(w, os.WriteFile(filepath.Join(w.dir, "torch_job.py"), script, 0o644))
	job.Spec.Template.Spec.Containers[0].Command = []string{
		env.python + "/bin/python", "-m", "gpufence.launch", "/checkpoints/torch_job.py", "--journal", "/checkpoints/journal",
	}
	return job
}

// awaitBoth waits for ranks 0 and 1.
func (w *workload) awaitBoth(event journal.Event, step int, since time.Time) (last journal.Entry) {
	w.await("both ranks have "+string(event), func() (both bool) {
		time.Sleep(200 * time.Millisecond)
		last, both = w.journal().LaunchedAfter(since).Reached(event, step, 2)
		return both
	})
	return last
}

// cutOffATorchJob runs that Job, and cuts a seat's node off between two checkpoints.
// It returns the time until both ranks have finished the step that was under way, and the number of steps redone.
func (s scene) cutOffATorchJob() (took time.Duration, redone int) {
	w := s.newWorkload(workers[0])
	w.create(w.torchJob())
	w.awaitSpare()
	victim := w.seatAwayFromTheLeader()
	w.awaitBoth(journal.Committed, 100, time.Time{})
	time.Sleep(time.Second + rand.N(2*time.Second))

	cut, mend := cutOffAt(s, victim.Host)
	start := w.awaitBoth(journal.Started, 0, cut)
	reached := w.journal().StepAt(cut)
	took = w.awaitBoth(journal.Stepped, reached+1, cut).Time.Sub(cut)
	w.awaitBoth(journal.Committed, reached, cut)
	w.remove()
	mend()
	rig.Must(w, w.journal().Judge(w.ctx, filepath.Join(w.dir, "llama")))
	w.equal(true, start.Snapshot != "")
	return took, max(reached-start.Step, 0)
}

func TestATorchJobThatLosesANodeResumesFromASnapshot(t *testing.T) {
	slow(t)
	took, redone := newScene(t).cutOffATorchJob()
	t.Logf("it was back at its step after %v, and redid %d", took, redone)
}

func BenchmarkGoodput(b *testing.B) {
	var all []time.Duration
	most := 0
	for b.Loop() {
		took, redone := newScene(b, fast...).cutOffATorchJob()
		all, most = append(all, took), max(most, redone)
	}
	rig.Report(b, "cut-to-back", all)
	b.ReportMetric(float64(most), "redone-max")
}

// BenchmarkShrink takes turns between two jobs of three pods that lose one: one has a spare, and the other shrinks.
// It times both from the verdict to their first step.
func BenchmarkShrink(b *testing.B) {
	took := map[string][]time.Duration{}
	for b.Loop() {
		for _, name := range []string{"spare", "shrink"} {
			w := newScene(b).newWorkload(workers[0])
			job := w.torchJob()
			if annotations := job.Spec.Template.Annotations; name == "shrink" {
				annotations[v1alpha1.AnnotationSize], annotations[v1alpha1.AnnotationMinSize] = "3", "2"
			}
			w.create(job)
			// Just after the save of step 50, the checkpoint is newer than any snapshot that a neighbour has.
			w.awaitBoth(journal.Stepped, 60, time.Time{})
			cut, mend := cutOffAt(w.scene, w.seatAwayFromTheLeader().Host)
			start := w.awaitBoth(journal.Started, 0, cut)
			took[name] = append(took[name], w.awaitBoth(journal.Stepped, start.Step+1, cut).Time.Sub(w.status().LastEnd.Time.Time))
			w.equal(name == "spare", start.Snapshot != "")
			w.remove()
			mend()
		}
	}
	rig.Report(b, "spare", took["spare"])
	rig.Report(b, "shrink", took["shrink"])
}
