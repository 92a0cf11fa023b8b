//go:build kind

package kind

import (
	"strconv"
	"sync"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpufence/gpufence/e2e/internal/rig"
)

// A fault breaks a node, and returns what mends it. That also runs when the test ends.
type fault func(s scene, node string) (mend func())

func (s scene) exec(node string, argv ...string) string {
	s.Helper()
	return s.run(append([]string{"docker", "exec", node}, argv...)...)
}

// runs reports whether a process on the node has a command line that matches.
func (s scene) runs(node, pattern string) bool {
	s.Helper()
	return s.exec(node, "sh", "-c", `pgrep -f "$0" || [ $? = 1 ]`, pattern) != ""
}

// kill ends such processes, unless the kubelet already has.
func (s scene) kill(node, pattern string) {
	s.Helper()
	s.exec(node, "sh", "-c", `pkill -KILL -f "$0" || [ $? = 1 ]`, pattern)
}

func (s scene) mendedBy(mend func()) func() {
	mend = sync.OnceFunc(mend)
	s.undo(mend)
	return mend
}

func powerOff(s scene, node string) func() {
	s.run("docker", "kill", node)
	return s.mendedBy(func() { s.run("docker", "start", node) })
}

func freeze(s scene, node string) func() {
	s.run("docker", "pause", node)
	return s.mendedBy(func() { s.run("docker", "unpause", node) })
}

func cutOff(s scene, node string) func() {
	_, mend := cutOffAt(s, node)
	return mend
}

// cutOffAt drops the node's packets, and returns the moment just before. The shared folder is a mount, so it stays reachable.
func cutOffAt(s scene, node string) (time.Time, func()) {
	nanoseconds, err := strconv.ParseInt(s.exec(node, "sh", "-c", `date +%s%N && nft "$0"`, `add table inet cut;
		add chain inet cut in { type filter hook prerouting priority -300; }; add rule inet cut in iifname "eth0" drop;
		add chain inet cut out { type filter hook postrouting priority 300; }; add rule inet cut out oifname "eth0" drop`), 10, 64)
	rig.Must(s, err)
	return time.Unix(0, nanoseconds), s.mendedBy(func() { s.exec(node, "nft", "delete table inet cut") })
}

// killAgent stops the agent first, so that it cannot say goodbye when its DaemonSet withdraws it.
func killAgent(s scene, name string) func() {
	s.exec(name, "pkill", "-STOP", "-f", "^/gpufence-agent")
	s.patch(node(name), `{"metadata":{"labels":{%q:null}}}`, poolLabel)
	mend := s.mendedBy(func() { s.patch(node(name), `{"metadata":{"labels":{%q:"true"}}}`, poolLabel) })
	s.await("the agent is withdrawn", func() bool {
		agents := s.pods(system, component("agent"), client.MatchingFields{"spec.nodeName": name})
		return len(agents) == 0 || agents[0].DeletionTimestamp != nil
	})
	s.kill(name, "^/gpufence-agent")
	return mend
}

func stopAPIServer(s scene) (mend func()) {
	const manifest, aside = "/etc/kubernetes/manifests/kube-apiserver.yaml", "/etc/kubernetes/kube-apiserver.yaml"
	s.exec(controlPlane, "mv", manifest, aside)
	mend = s.mendedBy(func() {
		s.exec(controlPlane, "mv", aside, manifest)
		s.await("the API server is back", func() bool { return s.get(node(controlPlane)) })
	})
	s.await("the API server is gone", func() bool {
		s.kill(controlPlane, "^kube-apiserver")
		return !s.runs(controlPlane, "^kube-apiserver")
	})
	return mend
}
