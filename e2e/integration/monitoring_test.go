package integration

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpufence/gpufence/e2e/chart"
	"github.com/gpufence/gpufence/e2e/internal/rig"
	"github.com/gpufence/gpufence/e2e/internal/tools"
)

// The cluster label is not the default one, to show that the setting reaches every query.
var monitored = []string{"monitoring.clusterLabel=site", "monitoring.alerts.rules.noLeader.for=0s", "monitoring.alerts.rules.agentsMissing.for=0s"}

func TestPrometheusFollowsAHandoverAHostsDeathAndAnOutage(t *testing.T) {
	program := tools.Need(t, "prometheus", "prometheus")
	alerts, rules := chart.Alerts(t, monitored...)
	dashboard := chart.RenderDashboard(t, monitored...)

	w := newWorld(t)
	first := w.StartCoordinator()
	_, term := w.AwaitLeader(-1)
	second := w.StartCoordinator()
	// Its Node stays Ready, as it would if only the agent had died.
	w.Create(&corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: "gpu-a"},
		Status:     corev1.NodeStatus{Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}},
	})
	doomed, survivor := w.StartAgent("gpu-a"), w.AddHost("gpu-b")
	p := w.startPrometheus(program, rules, map[string]string{"site": "eu"},
		map[string][]rig.Daemon{"coordinator": {first.Daemon, second.Daemon}, "agent": {doomed, survivor}})
	job := w.NewJob("llama")
	worker := job.Train("llama-worker", "gpu-a")
	job.AwaitCommits("llama-worker", 1)
	job.Train("llama-spare", "gpu-b")
	job.AwaitSpares(1)
	p.await(`count(up{site="eu"} == 1) == 4 unless on () ALERTS`)

	w.expectSilence(first, first.Daemon, second.Daemon, doomed, survivor)
	equal(t, 0, len(p.query(`ALERTS{alertstate="firing"}`)))

	first.Kill()
	w.AwaitLeader(term)
	p.await(`gpufence_handover_seconds_count{instance=%q} > 0`, second.Metrics)

	worker.Kill()
	doomed.Kill()
	job.AwaitCommits("llama-spare", 1)
	p.await(`gpufence_restart_seconds_count{cause="HostDead"} == 1`)
	p.await(`ALERTS{alertname="GpufenceAgentsMissing", alertstate="firing", site="eu"}`)
	p.expectEveryPanelDraws(dashboard)
	expectReferenceToMatch(t, map[string]rig.Daemon{"Coordinator": second.Daemon, "Agent": survivor})

	w.Plane.KillAPIServer()
	p.await(`ALERTS{alertname="GpufenceNoLeader", alertstate="firing", site="eu"}`)
	p.await(`gpufence_observer_blind{instance=%q} == 1`, second.Metrics)
	p.await(`gpufence_agent_lease_fresh{instance=%q} == 0`, survivor.Metrics)
	p.await(`timestamp(gpufence_fences{instance=%q, phase="Running"}) > %d and gpufence_fences == 1`, second.Metrics, time.Now().Unix()+1)

	p.await(`prometheus_rule_evaluations_total > 0 and prometheus_rule_evaluation_failures_total == 0`)
	health := p.ruleHealth()
	for _, alert := range alerts {
		equal(t, alert.Name+" ok", alert.Name+" "+health[alert.Name])
	}
	for _, series := range p.everySeries() {
		if text := fmt.Sprint(series); strings.Contains(text, "gpu-") || strings.Contains(text, job.Name) {
			t.Errorf("%s names a host or a job", text)
		}
	}
}

// expectSilence wants ten heartbeats in a row, beside the runners' polls and commits, to log nothing. A late one rightly does.
func (w world) expectSilence(leader *rig.Coordinator, daemons ...rig.Daemon) {
	w.t.Helper()
	logs := func() (all []string) {
		for _, daemon := range daemons {
			all = append(all, daemon.Output())
		}
		return all
	}
	w.await("nothing is logged", func() bool {
		before := logs()
		w.awaitHeartbeats(leader, 10)
		return slices.Equal(before, logs())
	})
}

func (p prometheus) expectEveryPanelDraws(dashboard chart.Dashboard) {
	t := p.w.t
	t.Helper()
	variables := dashboard.Templating.List
	cluster := variables[slices.IndexFunc(variables, func(v struct{ Name, Query string }) bool { return v.Name == "cluster" })]
	source := regexp.MustCompile(`^label_values\((\w+), (\w+)\)$`).FindStringSubmatch(cluster.Query)
	grafana := strings.NewReplacer("$cluster", p.query(source[1])[0].Metric[source[2]], "$__rate_interval", "10s")
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			if expr := grafana.Replace(target.Expr); !p.draws(expr) {
				t.Errorf("the panel %q gets no data from %s", panel.Title, expr)
			}
		}
	}
}
