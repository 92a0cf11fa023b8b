package operate

import (
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpufence/gpufence/coordinator/api/v1alpha1"
)

const first, second, third = "coordinator-x2k4p_k3j9aa2q", "coordinator-m8d7w_p5t2bb7r", "coordinator-q5v9z_w6n4cc3s"

// scenes are named as the files in testdata are.
var scenes = map[string]func(*scene){
	"healthy": func(*scene) {},
	"acting":  func(*scene) {},
	"usage":   func(*scene) {},
	"death":   hostDied,
	"brake":   rackWentSilent,
	"paused":  pausedThroughADeath,
	"hostile": hostileWords,
	"broken":  brokenInstallation,
	"ailing":  ailingJobsAndHosts,
	"report":  aMonthOfTraining,
	"report-no-gpus": func(s *scene) {
		lose(meter(&s.fences[0], 0, 0, day, time.Hour), 3*time.Hour, v1alpha1.ReasonHostDead, "gpu-b", 6, 1, 30, 100)
		lose(meter(&s.fences[1], 0, 0, day, time.Hour), 2*time.Hour, v1alpha1.ReasonRevoked, "", 0, 4, 30, 0)
	},
	"report-trouble": func(s *scene) {
		aMonthOfTraining(s)
		s.stopped, s.fences[1].Status.Usage = s.replicas, v1alpha1.Usage{}
		s.others["gpufence-usage-1"] = object{"data": object{"usage.json": "{"}}
		s.others["gpufence-usage-2"] = object{"data": object{"usage.json": `{"format": 2}`}}
	},
	"deaf":   func(s *scene) { s.deaf = true },
	"outage": func(s *scene) { s.down = true },
	"leaderless": func(s *scene) {
		hostDied(s)
		s.stopped = s.replicas
	},
	"empty": func(s *scene) { *s = scene{others: map[string]any{"pods": object{}}} },
	"alone": func(s *scene) {
		s.replicas, s.fences, s.report.ObserveOnly, s.report.DeadVerdicts, s.report.Settings.Webhook = []string{second}, nil, true, 1, ""
		for _, name := range []string{"gpufence", "gpufence-coordinator", "gpufence-agent"} {
			delete(s.others, name)
		}
	},
	"few-rights": func(s *scene) {
		hostDied(s)
		s.forbidden = []string{"configmaps", "pods", "nodes", "PATCH", "/subjectaccessreviews", "customresourcedefinitions", "webhook"}
		s.denied = []string{"get configmaps", "patch fences"}
	},
	"tenant": func(s *scene) {
		hostDied(s)
		s.forbidden = []string{"configmaps", "pods", "nodes", "leases", "v1alpha1/fences", "/speech/"}
	},
	"watch": func(s *scene) {
		s.fences = s.fences[:1]
		s.later = func(elapsed time.Duration) {
			s.report.Gaps.Count++
			if s.down = elapsed > 12*time.Second && elapsed < 16*time.Second; elapsed > 2*time.Second {
				s.stopped = []string{second}
			}
			if elapsed > 8*time.Second && s.leader == second {
				s.handOver(0, third, 5200*time.Millisecond, "the leader stopped renewing")
			}
		}
	},
}

// now is what the commands' clock always says.
var now = time.Date(2026, 3, 14, 12, 0, 0, 0, time.UTC)

func ago(d time.Duration) metav1.MicroTime { return metav1.NewMicroTime(now.Add(-d)) }

func ms(n int) metav1.Duration { return metav1.Duration{Duration: time.Duration(n) * time.Millisecond} }

// newScene is a healthy installation by the chart, with four hosts and two jobs.
func newScene() *scene {
	s := &scene{replicas: []string{first, second, third}, controls: map[string]string{}, others: chartObjects()}
	s.report = v1alpha1.Report{Up: 4, Gaps: &v1alpha1.Gaps{Count: 5400, Mean: ms(2001), Longest: ms(2310), LongestHost: "gpu-c"}, Settings: v1alpha1.Settings{
		Version: "0.1.0", HeartbeatInterval: ms(2000), HostDuration: ms(6000), TaintKey: v1alpha1.DefaultTaintKey,
		CertificateExpires: metav1.NewTime(now.AddDate(0, 2, 0)), Webhook: "gpufence",
	}}
	s.handOver(72*time.Hour, first, 0, "there was no leader Lease")
	s.handOver(50*time.Minute, second, 140*time.Millisecond, "the leader stood down")
	for i, name := range []string{"gpu-a", "gpu-b", "gpu-c", "gpu-d"} {
		s.hosts = append(s.hosts, v1alpha1.Host{Name: name, State: "up", For: ms(3 * 3600_000), Silence: ms(300 + 500*i), Phi: float64(i) / 10, UsualGap: ms(2001)})
		s.addNode(name)
	}
	s.addFence("research", "llama", "gpu-a", "gpu-b").Status.Spares = 1
	s.addFence("speech", "whisper", "gpu-d")
	return s
}

func (s *scene) addNode(name string) {
	s.nodes = append(s.nodes, corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}, Status: corev1.NodeStatus{
		Capacity:   corev1.ResourceList{"nvidia.com/gpu": resource.MustParse("8")},
		Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}},
	}})
}

func (s *scene) addFence(namespace, name string, hosts ...string) *v1alpha1.Fence {
	f := v1alpha1.Fence{
		TypeMeta:   metav1.TypeMeta{APIVersion: v1alpha1.GroupVersion.String(), Kind: "Fence"},
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name, UID: "uid", CreationTimestamp: metav1.NewTime(now.Add(-2 * time.Hour))},
		Status:     v1alpha1.FenceStatus{Size: int32(len(hosts)), Store: "/checkpoints/" + name, MaxFailures: 5},
	}
	for rank, host := range hosts {
		f.Status.Seats = append(f.Status.Seats, v1alpha1.Seat{Rank: int32(rank), PodRef: v1alpha1.PodRef{Pod: fmt.Sprint(name, "-", rank), Host: host}})
	}
	grant(&f, 2*time.Hour, 1, hosts[0], "rank 0 goes to pod "+name+"-0 on "+hosts[0])
	s.fences = append(s.fences, f)
	return &s.fences[len(s.fences)-1]
}

func (s *scene) handOver(when time.Duration, to string, leaderless time.Duration, cause string) {
	s.term++
	s.history.Handovers = append(s.history.Handovers, v1alpha1.Handover{
		Time: ago(when), Term: s.term, Leader: to, Previous: s.leader, Leaderless: metav1.Duration{Duration: leaderless}, Cause: cause,
	})
	s.leader = to
}

func (s *scene) judge(when time.Duration, host, event string, silence int, phi float64) {
	s.history.Verdicts = append(s.history.Verdicts, v1alpha1.Verdict{Time: ago(when), Term: s.term, Host: host, Event: event, Silence: ms(silence), Phi: phi, UsualGap: ms(2001)})
}

func (s *scene) hold(when time.Duration, event, detail string) {
	s.history.Holds = append(s.history.Holds, v1alpha1.Verdict{Time: ago(when), Term: s.term, Event: event, Detail: detail})
}

func grant(f *v1alpha1.Fence, when time.Duration, term int32, host, message string) {
	s := &f.Status
	s.Attempt++
	s.Phase, s.Message, s.WaitingSince = v1alpha1.PhaseRunning, fmt.Sprintf("attempt %d is running", s.Attempt), nil
	s.Token = fmt.Sprintf("a%d-t%d-9f2c41d8e0b3a65%d", s.Attempt, term, s.Attempt)
	s.History = append(s.History, v1alpha1.Moment{Time: ago(when), Term: term, Event: v1alpha1.MomentGranted, Token: s.Token, Host: host, Message: message})
}

func end(f *v1alpha1.Fence, when time.Duration, term int32, reason v1alpha1.EndReason, host, message string) {
	s := &f.Status
	s.Phase, s.Message, s.WaitingSince = v1alpha1.PhaseWaiting, "no pod on a healthy host is claiming a seat", new(metav1.NewTime(now.Add(-when)))
	s.LastEnd = &v1alpha1.End{Attempt: s.Attempt, Reason: reason, Message: message, Host: host, Term: term, Time: ago(when)}
	s.History = append(s.History, v1alpha1.Moment{Time: ago(when), Term: term, Event: string(reason), Token: s.Token, Host: host, Message: message})
}

// hostDied has gpu-a take the leader with it, and gpu-d report a fault. An earlier stall and an earlier pause had no part in that.
func hostDied(s *scene) {
	const died = 10 * time.Minute
	s.hold(45*time.Minute, v1alpha1.EventPaused, "asked for by lee: a drill")
	s.hold(44*time.Minute, v1alpha1.EventResumed, "asked for by lee: done")
	s.judge(40*time.Minute, "gpu-c", v1alpha1.EventSuspect, 3000, 6.5)
	s.judge(40*time.Minute-time.Second, "gpu-c", v1alpha1.EventUp, 0, 0)
	s.judge(died+3*time.Second, "gpu-a", v1alpha1.EventSuspect, 3001, 7.3)
	s.handOver(died+800*time.Millisecond, third, 5200*time.Millisecond, "the leader stopped renewing")
	s.replicas = []string{first, third}
	s.judge(died-2*time.Millisecond, "gpu-a", v1alpha1.EventDead, 6002, 259.1) // stamped just after the end that it caused
	llama, whisper := &s.fences[0], &s.fences[1]
	end(llama, died, 3, v1alpha1.ReasonHostDead, "gpu-a", "rank 0 (pod llama-0 on gpu-a) lost its host, which is Dead after 6s of silence (phi 259.1)")
	grant(llama, died-340*time.Millisecond, 3, "gpu-c", "rank 0 goes to pod llama-2 on gpu-c; 1 pod restarted in place")
	llama.Status.Seats[0].PodRef, llama.Status.Spares = v1alpha1.PodRef{Pod: "llama-2", Host: "gpu-c"}, 0
	s.history.Verdicts = append(s.history.Verdicts, v1alpha1.Verdict{Time: ago(7 * time.Minute), Term: 3, Host: "gpu-d", Event: v1alpha1.EventFaulty, Detail: "its Node reports GpuXid=True"})
	end(whisper, 7*time.Minute, 3, v1alpha1.ReasonHostFaulty, "gpu-d", "rank 0 (pod whisper-0 on gpu-d) lost its host, whose Node reports GpuXid=True")
	whisper.Status.Seats = nil

	s.hosts[0] = v1alpha1.Host{Name: "gpu-a", State: "dead", For: ms(600_000), Silence: ms(606_000), Phi: 8.4e8, UsualGap: ms(2001)}
	s.hosts[1].Stopping, s.hosts[3].Fault, s.hosts[3].Faulty = true, "GpuXid=True", true
	s.nodes[0].Spec.Taints, s.nodes[0].Status.Conditions = []corev1.Taint{{Key: v1alpha1.DefaultTaintKey, Value: "dead"}}, nil
	s.nodes[3].Spec.Taints = []corev1.Taint{{Key: v1alpha1.DefaultTaintKey, Value: "faulty"}}
	s.report.Up, s.report.Dead, s.report.DeadHosts, s.report.Faulty, s.report.FaultyHosts = 3, 1, []string{"gpu-a"}, 1, []string{"gpu-d"}
}

func (s *scene) silence(when time.Duration, count int) {
	for i := range s.hosts[:count] {
		host := &s.hosts[i]
		host.State, host.For.Duration, host.Silence.Duration, host.Phi = "suspect", when, when+3*time.Second, 1e6
		s.judge(when, host.Name, v1alpha1.EventSuspect, 3000, 7.3)
		s.report.Up, s.report.Suspect, s.report.SuspectHosts = s.report.Up-1, s.report.Suspect+1, append(s.report.SuspectHosts, host.Name)
	}
}

func rackWentSilent(s *scene) {
	s.silence(4*time.Minute, 3)
	s.report.Braked = true
	s.hold(4*time.Minute-time.Millisecond, v1alpha1.EventBrakeHeld, "3 hosts are silent and 0 report a fault, of 4")
}

func pausedThroughADeath(s *scene) {
	s.controls[v1alpha1.ControlPause] = encode(v1alpha1.Request{Time: ago(5 * time.Minute), By: "lee", Reason: "switch firmware", Until: new(metav1.NewTime(now.Add(25 * time.Minute)))})
	s.hold(5*time.Minute, v1alpha1.EventPaused, "asked for by lee: switch firmware")
	s.report.Paused = true
	s.silence(time.Minute, 1)
}

func hostileWords(s *scene) {
	const words = "red\x1b[31m\nline\ttab\u009b2J\u202eturned\a"
	s.controls[v1alpha1.ControlPause], s.report.Paused = words, true
	s.fences, s.hosts[0].Fault, s.history.Handovers[1].Cause = s.fences[:1], words, words
	end(&s.fences[0], time.Minute, 2, v1alpha1.ReasonCommandFailed, "gpu-a", words)
	s.fences[0].Status.Message, s.fences[0].Status.Store, s.fences[0].Status.Failures = words, words, 1
}

// ailingJobsAndHosts has every Fence Running and every host Up.
func ailingJobsAndHosts(s *scene) {
	at := func(d time.Duration) *metav1.Time { return new(metav1.NewTime(now.Add(-d))) }
	llama, whisper := &s.fences[0].Status, &s.fences[1].Status
	llama.Training = v1alpha1.Training{
		Time: *at(12 * time.Second), Step: 48210, StepTime: ms(1250), LastCheckpoint: at(7 * time.Minute),
		SlowRank: "the trainer's rank 9 (pod llama-1 on gpu-b) takes 610ms over its own part of a step, and the others 350ms",
	}
	llama.Avoided = []v1alpha1.Avoided{{Host: "gpu-c", Since: *at(time.Hour), Finding: v1alpha1.FindingConfirmed}}
	whisper.Training = v1alpha1.Training{Time: *at(time.Hour), Step: 90, StepTime: ms(80), StalledSince: at(time.Hour), UncommittedSince: at(3 * time.Hour)}

	s.judge(3*time.Hour, "gpu-c", v1alpha1.EventDead, 6002, 259.1)
	s.judge(3*time.Hour-15*time.Second, "gpu-c", v1alpha1.EventUp, 0, 0)
	s.history.Verdicts[1].Return = v1alpha1.ReturnRebooted
	const failed = "the job research/llama failed there, and got on elsewhere"
	s.hosts[2].Struck = &[]v1alpha1.Strike{{Time: *at(3 * time.Hour), Cause: "it was found Dead"}, {Time: *at(time.Hour), Cause: failed}}
	s.hosts[2].Quarantine = &v1alpha1.Quarantine{Until: at(-3 * time.Hour), Reason: "it has 2 strikes, the last because " + failed}
	s.hosts[0].Stopping, s.hosts[0].Silence = true, ms(9000)
	s.hosts[1].NotReady, s.hosts[3].Paused = true, true
	s.report.Quarantined, s.report.QuarantinedHosts, s.report.PausedHosts = 1, []string{"gpu-c"}, []string{"gpu-d"}
	s.report.Unfenced, s.report.UnfencedPods = 1, []string{"vision/vit-0"}
}
