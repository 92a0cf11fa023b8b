package fleet

import (
	"context"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpufence/gpufence/coordinator/api/v1alpha1"
	"github.com/gpufence/gpufence/coordinator/internal/observer"
	"github.com/gpufence/gpufence/lease/liveness"
)

// leavingTaints are set by autoscalers on a Node that they are about to remove.
var leavingTaints = []string{"ToBeDeletedByClusterAutoscaler", "karpenter.sh/disrupted"}

// TrimNode drops what a Fleet never reads, before a Node is cached.
func (f Faults) TrimNode(object any) (any, error) {
	node, ok := object.(*corev1.Node)
	if !ok {
		return object, nil
	}
	maps.DeleteFunc(node.Labels, func(name, _ string) bool { return name != v1alpha1.LabelRetired })
	node.Annotations, node.ManagedFields = nil, nil
	status := corev1.NodeStatus{NodeInfo: corev1.NodeSystemInfo{BootID: node.Status.NodeInfo.BootID}}
	for _, c := range node.Status.Conditions {
		if c.Type == corev1.NodeReady || f.matches(c) {
			status.Conditions = append(status.Conditions, corev1.NodeCondition{Type: c.Type, Status: c.Status, Reason: c.Reason})
		}
	}
	node.Status = status
	return node, nil
}

// node returns the cached Node, which must not be changed, or nil.
func (f *Fleet) node(name string) *corev1.Node {
	node := &corev1.Node{}
	if f.cfg.Cache.Get(context.Background(), client.ObjectKey{Name: name}, node, client.UnsafeDisableDeepCopy) != nil {
		return nil
	}
	return node
}

// background takes a Lease with no Node for a leftover, which is no cause to brake, until it is renewed.
func (f *Fleet) background(name string) observer.Background {
	node := f.node(name)
	if node == nil {
		return observer.Background{Leaving: true}
	}
	taint := taintValue(node, f.cfg.TaintKey)
	return observer.Background{WasDead: taint == liveness.Dead.String(), WasFaulty: taint == taintFaulty, Leaving: leaving(node), Fault: f.cfg.Faults.of(node)}
}

func leaving(node *corev1.Node) bool {
	return node.DeletionTimestamp != nil || retired(node) || slices.ContainsFunc(node.Spec.Taints, func(taint corev1.Taint) bool {
		return slices.Contains(leavingTaints, taint.Key)
	})
}

func retired(node *corev1.Node) bool {
	_, labelled := node.Labels[v1alpha1.LabelRetired]
	return labelled
}

func ready(node *corev1.Node) bool {
	return slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
	})
}

func (f *Fleet) nodeChanged(before, after *corev1.Node) {
	if after == nil {
		if _, known := f.Host(before.Name); known {
			f.removed.Store(before.Name, true)
			f.SetLeaving(before.Name, true)
			f.touch(before.Name)
		}
		return
	}
	name := after.Name
	f.SetLeaving(name, leaving(after))
	f.SetFault(name, f.cfg.Faults.of(after))
	_, recreated := f.removed.LoadAndDelete(name)
	if recreated || before != nil && (before.UID != after.UID || before.Status.NodeInfo.BootID != after.Status.NodeInfo.BootID) {
		f.ForgetHistory(name)
	} else if before != nil && f.gist(before) == f.gist(after) {
		return
	}
	f.touch(name)
}

// gist is what a leader must look again for if it changes.
type gist struct {
	retired      bool
	taint, fault string
}

func (f *Fleet) gist(node *corev1.Node) gist {
	return gist{retired: retired(node), taint: taintValue(node, f.cfg.TaintKey), fault: f.cfg.Faults.of(node)}
}

// WithoutAgent counts the Ready Nodes whose hosts are Dead, and those of the given nodes that were never heard from.
func (f *Fleet) WithoutAgent(inUse map[string]bool) (count int) {
	for _, name := range f.Hosts(liveness.Dead) {
		if node := f.node(name); node != nil && ready(node) && !leaving(node) {
			count++
		}
	}
	for name := range inUse {
		if host, _ := f.Host(name); !host.HasLease && host.State != liveness.Dead {
			count++
		}
	}
	return count
}
