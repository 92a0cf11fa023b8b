package doctor

import (
	"maps"
	"slices"
	"time"

	"github.com/gpufence/gpufence/cmd/gpufence/internal/operate/cluster"
	"github.com/gpufence/gpufence/cmd/gpufence/internal/operate/page"
	"github.com/gpufence/gpufence/coordinator/api/v1alpha1"
)

// checkHosts has findings only for hosts that need a look, though they may be Up.
func checkHosts(f Facts) (findings []Finding) {
	seated := cluster.SeatedOn(f.Fences.Value)
	warn := func(is func(v1alpha1.Host) bool, what, advice string) {
		var names []string
		for _, host := range f.Hosts.Value {
			if is(host) {
				names = append(names, host.Name)
			}
		}
		if len(names) > 0 {
			findings = append(findings, found(Warned, "%s: %s", what, page.Names(names)).advise(advice, names[0]))
		}
	}
	warn(func(h v1alpha1.Host) bool {
		// In an upgrade, a stopped agent's successor beats on time.
		withdrawn := h.Stopping && h.State != cluster.StateDead && h.Silence.Duration > h.UsualGap.Duration*5/4
		return (withdrawn || h.Agentless) && len(seated[h.Name]) > 0
	}, "jobs run on hosts whose agent has gone, and must move unless it returns within timings.agentRestartGrace",
		"See whether %s still has the labels of agent.nodeSelector, and what has become of its agent's pod.")
	warn(func(h v1alpha1.Host) bool { return h.NotReady && h.State == cluster.StateUp },
		"hosts are up though their Nodes are not Ready", "See the kubelet on %s. Its jobs move when Kubernetes evicts their pods.")
	warn(func(h v1alpha1.Host) bool { return h.Quarantine != nil },
		"in quarantine", "See why with `gpufence explain host/%s`, and `gpufence release` it once it is mended.")
	warn(func(h v1alpha1.Host) bool { return h.Paused },
		"verdicts on single hosts are paused", "If that work is over, run `gpufence resume --host %s`.")

	if restarts := f.restarts(); len(restarts) > 0 {
		names := slices.Sorted(maps.Keys(restarts))
		findings = append(findings, found(Warned, "in the last day, hosts were found Dead and came back rebooted or with a new agent: %s", page.Names(names)).
			advise("They really went down, so those verdicts were right. See `gpufence explain host/%s`, and that host's logs.", names[0]))
	}
	return findings
}

func (f Facts) restarts() map[string]bool {
	hosts := map[string]bool{}
	for _, v := range f.History.Value.Verdicts {
		if restarted(v) && f.Now.Sub(v.Time.Time) < 24*time.Hour {
			hosts[v.Host] = true
		}
	}
	return hosts
}

func restarted(v v1alpha1.Verdict) bool {
	return v.Return == v1alpha1.ReturnRebooted || v.Return == v1alpha1.ReturnRestarted
}
