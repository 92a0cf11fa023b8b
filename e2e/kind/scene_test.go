//go:build kind

package kind

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	appsv1 "k8s.io/api/apps/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpufence/gpufence/coordinator/api/v1alpha1"
	"github.com/gpufence/gpufence/e2e/internal/rig"
	"github.com/gpufence/gpufence/e2e/internal/tools"
	"github.com/gpufence/gpufence/lease"
)

const system = v1alpha1.DefaultNamespace

// steadyTimings keep a starved CPU from costing a host its life or a leader its term.
const steadyTimings = "timings.hostDuration=18s,timings.leaderDuration=20s,timings.leaderRenewDeadline=15s"

const agentsOnWorkers = `agent.nodeSelector.example\.com/gpu=true`

// scene is one test's use of the cluster. It starts with gpufence installed and all well, and undoes its faults.
type scene struct {
	testing.TB
	// ctx outlives the test, for cleaning up.
	ctx context.Context
}

// installed holds the settings of the present release, and is nil if there is none.
var installed []string

func (s scene) Context() context.Context { return s.ctx }

func newScene(t testing.TB, settings ...string) scene {
	s := scene{TB: t, ctx: context.Background()}
	if installed == nil {
		s.prepareCluster()
	}
	if installed == nil || !slices.Equal(installed, settings) {
		s.install(settings...)
	}
	s.awaitHealthy()
	t.Cleanup(s.keepLogs)
	return s
}

// keepLogs does so once for a failed test, before anything is cleaned up if it is registered after that.
func (s scene) keepLogs() {
	dir := filepath.Join(env.root, "artifacts", s.Name())
	if _, err := os.Stat(dir); !s.Failed() || err == nil && keptLogs[dir] {
		return
	}
	keptLogs[dir] = true
	_ = os.RemoveAll(dir)
	_ = env.provider.CollectLogs(clusterName, dir) // it misses what a stopped node has, and keeps the rest
	_ = os.CopyFS(filepath.Join(dir, "shared"), os.DirFS(env.shared))
	state, _ := tools.Output(s.ctx, "docker", "exec", controlPlane, "kubectl", "--kubeconfig", "/etc/kubernetes/admin.conf", "get", "nodes,pods,fences,leases,events", "-A", "-o", "wide")
	_ = os.WriteFile(filepath.Join(dir, "objects.txt"), []byte(state), 0o644)
	s.Logf("the logs are in %s", dir)
}

var keptLogs = map[string]bool{}

// undo registers a clean-up that runs after the logs of a failure are kept.
func (s scene) undo(cleanUp func()) {
	s.Cleanup(cleanUp)
	s.Cleanup(s.keepLogs)
}

// prepareCluster makes the system namespace enforce Pod Security, and keeps DNS off the nodes that tests break.
func (s scene) prepareCluster() {
	rig.Must(s, client.IgnoreAlreadyExists(env.kube.Create(s.ctx, restrictedNamespace(system))))
	dns := &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Namespace: "kube-system", Name: "coredns"}}
	s.patch(dns, `{"spec":{"template":{"spec":{"nodeSelector":{"kubernetes.io/hostname":%q}}}}}`, controlPlane)
	s.await("DNS is ready", func() bool { return s.get(dns) && rolledOut(dns) })
}

func restrictedNamespace(name string) *corev1.Namespace {
	return &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"pod-security.kubernetes.io/enforce": "restricted"}}}
}

func (s scene) helm(args ...string) string {
	s.Helper()
	return s.run(append([]string{env.helm, "--kubeconfig", env.kubeconfig, "--namespace", system}, args...)...)
}

func (s scene) kubectl(args ...string) string {
	s.Helper()
	return s.run(append([]string{env.kubectl, "--kubeconfig", env.kubeconfig}, args...)...)
}

// chartArgs name the release and its chart, with the test defaults and the given settings.
func chartArgs(settings ...string) []string {
	args := []string{"gpufence", released(".tgz"), "--set-string", agentsOnWorkers}
	// Tests roll the agents out often, and break the same three nodes again and again.
	args = append(args, "--set", "agent.minReadySeconds=0,hosts.quarantine.maxPercent=0")
	if testing.Short() {
		args = append(args, "--set", steadyTimings)
	}
	for _, setting := range settings {
		args = append(args, "--set", setting)
	}
	return args
}

// install installs or upgrades. It does not wait.
func (s scene) install(settings ...string) {
	s.Helper()
	installed = append([]string{}, settings...)
	s.helm(append([]string{"upgrade", "--install"}, chartArgs(settings...)...)...)
}

func rolledOut(d *appsv1.Deployment) bool {
	want := *d.Spec.Replicas
	return d.Status.ObservedGeneration == d.Generation && d.Status.Replicas == want && d.Status.UpdatedReplicas == want && d.Status.ReadyReplicas == want
}

func (s scene) awaitHealthy() {
	s.Helper()
	s.await("every node is ready and untainted", func() bool {
		return !slices.ContainsFunc(workers, func(name string) bool { n := node(name); return !s.get(n) || len(n.Spec.Taints) > 0 })
	})
	s.await("the coordinators are rolled out", func() bool {
		d := &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Namespace: system, Name: "gpufence-coordinator"}}
		return s.get(d) && rolledOut(d) && len(s.pods(system, component("coordinator"))) == int(*d.Spec.Replicas)
	})
	s.await("the agents are rolled out", func() bool {
		d := &appsv1.DaemonSet{ObjectMeta: metav1.ObjectMeta{Namespace: system, Name: "gpufence-agent"}}
		return s.get(d) && d.Status.ObservedGeneration == d.Generation && int(d.Status.NumberReady) == len(workers) && int(d.Status.UpdatedNumberScheduled) == len(workers)
	})
	s.await("three coordinators see three hosts", func() bool {
		reports := s.reports()
		return len(slices.DeleteFunc(reports, func(r v1alpha1.Report) bool { return r.Up != len(workers) || r.Blind })) >= 3
	})
	s.leader(0)
}

func (s scene) reports() (reports []v1alpha1.Report) {
	var canaries coordinationv1.LeaseList
	_ = env.kube.List(s.ctx, &canaries, client.InNamespace(v1alpha1.DefaultHostNamespace), client.HasLabels{lease.LabelCanary})
	for _, canary := range canaries.Items {
		var report v1alpha1.Report
		if time.Since(canary.Spec.RenewTime.Time) < 2*time.Second && json.Unmarshal([]byte(canary.Annotations[v1alpha1.AnnotationReport]), &report) == nil {
			reports = append(reports, report)
		}
	}
	return reports
}

func leaderLease() *coordinationv1.Lease {
	return &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Namespace: system, Name: v1alpha1.LeaderLease}}
}

// leader waits for one whose term is above the given one.
func (s scene) leader(above int32) (pod *corev1.Pod, term int32) {
	s.Helper()
	s.await(fmt.Sprintf("a coordinator leads in a term above %d", above), func() bool {
		item := leaderLease()
		if !s.get(item) || item.Spec.RenewTime == nil || time.Since(item.Spec.RenewTime.Time) > time.Second {
			return false
		}
		name, _, _ := strings.Cut(ptr.Deref(item.Spec.HolderIdentity, ""), "_")
		pod, term = &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: system, Name: name}}, *item.Spec.LeaseTransitions
		return name != "" && term > above && s.get(pod) && pod.DeletionTimestamp == nil
	})
	return pod, term
}

// standbyNode is a worker on which the leader does not run.
func (s scene) standbyNode() string {
	leader, _ := s.leader(0)
	return workers[(slices.Index(workers, leader.Spec.NodeName)+1)%len(workers)]
}

func component(name string) client.MatchingLabels {
	return client.MatchingLabels{"app.kubernetes.io/component": name}
}

func node(name string) *corev1.Node { return &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}} }

func (s scene) taint(name string) string {
	s.Helper()
	n := node(name)
	s.await("the node can be read", func() bool { return s.get(n) })
	for _, taint := range n.Spec.Taints {
		if taint.Key == v1alpha1.DefaultTaintKey {
			return taint.Value
		}
	}
	return ""
}

func (s scene) pods(namespace string, opts ...client.ListOption) []corev1.Pod {
	var list corev1.PodList
	s.await("pods can be listed", func() bool { return env.kube.List(s.ctx, &list, append(opts, client.InNamespace(namespace))...) == nil })
	return list.Items
}

func (s scene) get(object client.Object) bool {
	return env.kube.Get(s.ctx, client.ObjectKeyFromObject(object), object) == nil
}

func (s scene) create(object client.Object) {
	s.Helper()
	rig.Must(s, env.kube.Create(s.ctx, object))
}

func (s scene) patch(object client.Object, format string, args ...any) {
	s.Helper()
	rig.Must(s, env.kube.Patch(s.ctx, object, client.RawPatch(types.MergePatchType, fmt.Appendf(nil, format, args...))))
}

func (s scene) run(argv ...string) string {
	s.Helper()
	output, err := tools.Output(s.ctx, argv...)
	rig.Must(s, err)
	return output
}

// await allows for Kubernetes' own back-offs, and looks less often than a local rig, to spare the cluster.
func (s scene) await(what string, holds func() bool) {
	s.Helper()
	s.awaitFor(4*time.Minute, what, holds)
}

func (s scene) awaitFor(patience time.Duration, what string, holds func() bool) {
	s.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(200 * time.Millisecond) {
		if time.Now().After(deadline) {
			s.Fatalf("gave up waiting until %s", what)
		}
	}
}

func (s scene) equal(want, got any) {
	s.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		s.Fatalf("(-want +got):\n%s", diff)
	}
}

func (s scene) contains(text any, want string) {
	s.Helper()
	if !strings.Contains(fmt.Sprint(text), want) {
		s.Fatalf("%q is missing from: %v", want, text)
	}
}
