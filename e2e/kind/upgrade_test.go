//go:build kind

package kind

import (
	"path/filepath"
	"slices"
	"testing"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/gpufence/gpufence/coordinator/api/v1alpha1"
	"github.com/gpufence/gpufence/e2e/internal/journal"
	"github.com/gpufence/gpufence/e2e/internal/rig"
	"github.com/gpufence/gpufence/e2e/internal/tools"
)

func TestAGangTrainsThroughAnUpgradeFromTheLastReleaseAndARollback(t *testing.T) {
	slow(t)
	s := newScene(t)
	oldImage := s.installLastRelease()
	w := s.newWorkload(workers[0])
	job := &batchv1.Job{ObjectMeta: w.meta, Spec: batchv1.JobSpec{Parallelism: new(int32(3)), BackoffLimit: new(int32(0)), Template: w.template}}
	job.Spec.Template.Annotations[v1alpha1.AnnotationSize] = "2"
	job.Spec.Template.Spec.RestartPolicy = corev1.RestartPolicyNever
	w.create(job)
	w.awaitSpare()
	w.judge(2)

	stop := w.keepAdmitting()
	_, term := s.leader(0)
	s.install()
	s.awaitHealthy()
	_, term = s.leader(term)
	s.expectImage("gpufence:" + version)
	s.doctor()
	w.judge(2)

	s.helm("rollback", "gpufence")
	s.awaitHealthy()
	s.leader(term)
	s.expectImage(oldImage)
	stop()
	w.judge(2)

	// The old coordinator can still restart the job from the Fence that the new one left.
	w.patch(&v1alpha1.Fence{ObjectMeta: w.meta}, `{"spec":{"revoke":{"attempt":1}}}`)
	w.awaitRestart(w.journal().Of(journal.Started)[0])
	w.judge(4)
}

// installLastRelease builds it from git, puts it in the place of today's, and returns its image.
func (s scene) installLastRelease() (image string) {
	commit, source := tools.Releases[len(tools.Releases)-1], filepath.Join(s.TempDir(), "source")
	image = "gpufence:" + commit[:7]
	rig.Must(s, tools.CheckOut(s.ctx, commit, source))
	s.run("make", "-C", source, "image", "IMAGE="+image)
	archive := filepath.Join(source, "image.tar")
	s.run("docker", "save", "--output", archive, image)
	rig.Must(s, loadArchives(archive))

	s.undo(func() { installed = nil }) // so that the next test upgrades to today's
	s.helm("uninstall", "gpufence")
	s.kubectl("delete", "crd", "fences.gpufence.dev")
	s.helm("install", "gpufence", filepath.Join(source, "charts/gpufence"), "--set-string", "image.tag="+commit[:7], "--set-string", agentsOnWorkers)
	s.awaitHealthy()
	return image
}

func (s scene) expectImage(want string) {
	s.Helper()
	for _, pod := range slices.Concat(s.pods(system, component("coordinator")), s.pods(system, component("agent"))) {
		if pod.DeletionTimestamp == nil {
			s.equal(want, pod.Spec.Containers[0].Image)
		}
	}
}
