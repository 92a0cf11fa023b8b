package integration

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/gpufence/gpufence/e2e/internal/journal"
	"github.com/gpufence/gpufence/e2e/internal/rig"
)

// shell runs our programs with nothing but the given environment.
type shell struct {
	t   testing.TB
	env []string
}

// expect checks the exit code and some words of the output, and returns the standard output.
func (s shell) expect(code int, words string, argv ...string) string {
	s.t.Helper()
	var stdout, stderr strings.Builder
	cmd := exec.CommandContext(s.t.Context(), filepath.Join(programs.Bin, argv[0]), argv[1:]...)
	cmd.Env, cmd.Stdout, cmd.Stderr = append([]string{"HOME=" + s.t.TempDir()}, s.env...), &stdout, &stderr
	_ = cmd.Run()
	if got := cmd.ProcessState.ExitCode(); got != code || !strings.Contains(stdout.String()+stderr.String(), words) {
		s.t.Fatalf("%q exited with %d, want %d and %q:\n%s%s", argv, got, code, words, &stdout, &stderr)
	}
	return strings.TrimSuffix(stdout.String(), "\n")
}

func (s shell) checkpoint(code int, words string, args ...string) string {
	s.t.Helper()
	return s.expect(code, words, append([]string{"gpufence", "checkpoint"}, args...)...)
}

// save writes a checkpoint with one file, and returns its folder.
func (s shell) save(name string, flags ...string) string {
	s.t.Helper()
	folder := s.checkpoint(0, "", append([]string{"begin", name}, flags...)...)
	rig.Must(s.t, os.WriteFile(filepath.Join(folder, "model.pt"), []byte(name), 0o644))
	s.checkpoint(0, "committed "+name, append([]string{"commit", name}, flags...)...)
	return folder
}

const firstToken, secondToken = "a1-t1-00000000000000aa", "a2-t1-00000000000000bb"

func TestCheckpointCommandsNeedOnlyAStoreAndAToken(t *testing.T) {
	store := filepath.Join(t.TempDir(), "my runs")
	old := shell{t, []string{"GPUFENCE_STORE=" + store, "GPUFENCE_TOKEN=" + firstToken}}
	sh, flags := shell{t: t}, []string{"--store", store, "--token", secondToken}

	old.checkpoint(1, "has no ledger", "latest")
	old.checkpoint(1, "open it with", "begin", "step-1")
	equal(t, "", old.checkpoint(0, "no checkpoint yet", "open"))
	equal(t, "", old.checkpoint(0, "no checkpoint yet", "latest"))
	pruned, resume := old.save("step-1"), old.save("step-2")
	abandoned := old.checkpoint(0, "", "begin", "step-3")
	old.expect(0, "is current", "gpufence", "check")

	equal(t, resume, sh.checkpoint(0, "", append([]string{"open"}, flags...)...))
	for _, args := range [][]string{{"open"}, {"begin", "step-4"}, {"commit", "step-3"}, {"prune", "--keep", "1"}} {
		old.checkpoint(3, "fenced", args...)
	}
	old.expect(3, "fenced", "gpufence", "check")

	equal(t, sh.save("step-3", flags...), old.checkpoint(0, "", "latest"))
	equal(t, "deleted "+pruned+"\ndeleted "+abandoned, sh.checkpoint(0, "", append([]string{"prune", "--keep", "1"}, flags...)...))
	old.checkpoint(0, "resume point", "list")
	old.checkpoint(0, `"folder": "`+resume, "list", "-o", "json")
	old.checkpoint(0, "live checkpoints: 2", "verify")
	rig.Must(t, os.Truncate(filepath.Join(resume, "model.pt"), 1))
	old.checkpoint(1, `"model.pt" has 1 bytes, not 6`, "verify")
}

func TestWrongUsageIsExplained(t *testing.T) {
	sh := shell{t: t}
	for line, words := range map[string]string{
		"gpufence nonsense":                                   "unknown command",
		"gpufence checkpoint comit":                           "unknown command",
		"gpufence checkpoint list":                            "--store or $GPUFENCE_STORE",
		"gpufence checkpoint list --store hdfs://b/p":         "hdfs:// is not supported",
		"gpufence checkpoint open --store s":                  "--token or $GPUFENCE_TOKEN",
		"gpufence checkpoint open --store s --token 7":        "is not a token",
		"gpufence checkpoint begin ../x":                      "cannot name a checkpoint",
		"gpufence checkpoint begin":                           "name is required",
		"gpufence check --token " + firstToken:                "nobody to ask",
		"gpufence run --fence f":                              "no command",
		"gpufence run -- true":                                "no Fence is named",
		"gpufence run --fence F -- true":                      "cannot name a Fence",
		"gpufence run --fence f --size 0 -- true":             "at least 1",
		"gpufence run --fence f --coordinator http://c true":  "https://",
		"gpufence run --fence f --keep 3 -- true":             "need a store",
		"gpufence run --store s -- echo {gpufence.dri}":       "is not a placeholder",
		"gpufence run --store s --commit-on ../x -- true":     "one file's name",
		"gpufence checkpoint rollback --store s":              "checkpoint to resume from is required",
		"gpufence checkpoint adopt llama --store s":           "NAMESPACE/NAME",
		"gpufence-agent":                                      "--node-name",
		"gpufence-coordinator --host-duration 3s":             "at least 3 heartbeat intervals",
		"gpufence-coordinator --leader-renew-deadline 5s":     "less than the leader duration",
		"gpufence-coordinator --host-namespace gpufence":      "must not be the coordinators' own",
		"gpufence-coordinator --fault-conditions Ready":       "every healthy Node",
		"gpufence-coordinator --fault-taints a:NoSchedule":    "with no effect",
		"gpufence-coordinator --taint-key a/b/c":              "taint key",
		"gpufence-coordinator --suspect-phi 9 --dead-phi 8.5": "phi thresholds",
	} {
		sh.expect(2, words, strings.Fields(line)...)
	}
	shell{t, []string{"GPUFENCE_SIZE=two"}}.expect(2, "$GPUFENCE_SIZE", "gpufence", "run", "true")
}

func TestARunnerNamesTypingErrorsEvenAsItRefusesItsSettings(t *testing.T) {
	runner := exec.CommandContext(t.Context(), filepath.Join(programs.Bin, "gpufence"), "run", "--fence", "f", "true")
	runner.Env = []string{
		"GPUFENCE_KEEP=3", "GPUFENCE_WARNINGS=gpufence: the annotation gpufence.dev/stor means nothing", "GPUFENCE_HANG_TIMOUT=5m",
		"GPUFENCE_BIN=/gpufence", "GPUFENCE_ON_DAMAGE=stop", "GPUFENCE_RANK=0",
		"GPUFENCE_DEMO_SERVICE_HOST=10.0.0.1", "GPUFENCE_DEMO_PORT=tcp://10.0.0.1:80", "GPUFENCE_DEMO_PORT_80_TCP_PROTO=tcp",
	}
	printed, _ := runner.CombinedOutput()
	output := string(printed)
	contains(t, output, "give the pod the annotation gpufence.dev/store")
	contains(t, output, "gpufence.dev/stor means nothing")
	for _, entry := range runner.Env {
		name, _, _ := strings.Cut(entry, "=")
		if warned := strings.Contains(output, name+" is no setting"); warned != (name == "GPUFENCE_HANG_TIMOUT") {
			t.Errorf("whether %s is warned of is %v:\n%s", name, warned, output)
		}
	}
}

func TestCheckAndStatusSayWhatTheyCanTell(t *testing.T) {
	w, job := newSmallWorld(t)
	leader, _ := w.AwaitLeader(0)
	standby := w.StartCoordinator()
	pod := job.AddPod("worker", "gpu-a")
	job.Run(pod, job.Trainer()...)
	stale := job.AwaitCommits("worker", 1).Writer
	w.revoke(job)
	current := job.AwaitEntry("worker", journal.Started, 2).Writer

	inPod, operator := shell{t, job.Env(pod)}, shell{t, []string{"KUBECONFIG=" + w.Plane.Kubeconfig}}
	viaStandby := []string{"gpufence", "check", "--store=", "--timeout", "30s", "--coordinator", "https://" + standby.API, "--token"}
	inPod.expect(0, "is current", append(viaStandby, current)...)
	inPod.expect(3, "an operator revoked it: a test", append(viaStandby, stale)...)
	inPod.expect(4, "no record of attempt 9", append(viaStandby, "a9-t1-0000000000000000")...)
	status := w.console().until("status", 0, "Hosts:     1 up, 0 suspect, 0 dead")
	contains(t, status, *w.LeaderLease().Spec.HolderIdentity+" (term 1, for ")
	contains(t, status, "jobs/llama  Running  "+current+"  1/1")

	leader.Kill()
	standby.Kill()
	w.ExpireLeader()
	inPod.expect(4, "could not tell", "gpufence", "check", "--token", current)
	inPod.expect(3, "the store is at "+current, "gpufence", "check", "--token", stale)
	status = operator.expect(0, "led in term 1, but is not renewing", "gpufence", "status")
	contains(t, status, "cannot tell, as no coordinator is running")
	contains(t, status, current)
}

func TestACoordinatorSaysThatTheCRDIsMissing(t *testing.T) {
	w := newWorld(t)
	crd := &unstructured.Unstructured{Object: map[string]any{"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition"}}
	crd.SetName("fences.gpufence.dev")
	w.delete(crd)
	w.await("Fences are no longer served", func() bool { return !w.Get("", crd.GetName(), crd) })
	shell{t: t}.expect(1, "is not installed", "gpufence-coordinator", "--kubeconfig", w.Plane.Kubeconfig, "--api-address", w.Plane.NewAddress(), "--metrics-address", "0", "--health-address", "0")
}
