//go:build compat

package compat

import (
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/gpufence/gpufence/e2e/internal/rig"
	"github.com/gpufence/gpufence/e2e/internal/tools"
)

// A check returns what a release offered and a later version does not.
type check func(t *testing.T, release, later *version) (losses []string)

var checks = map[string]check{
	"Go":        lostGoAPI,
	"Python":    lostPythonAPI,
	"flags":     lostFacts(commandLines),
	"variables": lostFacts(namedVariables),
	"running":   lostFacts(whileRunning),
	"chart":     lostFromChart,
	"CRD":       lostFromCRD,
}

// lostFacts makes a check from a survey, which finds out the facts of v. It may take its questions from the release.
func lostFacts(survey func(t *testing.T, release, v *version) facts) check {
	var known sync.Map
	return func(t *testing.T, release, later *version) []string {
		if _, surveyed := known.Load(release); !surveyed {
			known.Store(release, survey(t, release, release))
		}
		offered, _ := known.Load(release)
		return offered.(facts).missingFrom(t, survey(t, release, later))
	}
}

func TestAllThatAReleaseOfferedIsStillThere(t *testing.T) {
	for _, release := range releases {
		for name, lost := range checks {
			t.Run(release.name+"/"+name, func(t *testing.T) {
				t.Parallel()
				expectNone(t, lost(t, release, today))
			})
		}
	}
}

// breakage is an edit of the first release's source, and words with which a check must report it.
type breakage struct{ check, file, from, to, report string }

const (
	runFlags     = "cmd/gpufence/internal/job/run.go"
	pythonSource = "fencing/python/src/gpufence/"
	valuesSchema = "charts/gpufence/values.schema.json"
	crdFile      = "charts/gpufence/files/gpufence.dev_fences.yaml"
)

var breakages = []breakage{
	{"Go", "fencing/runner/torchrun.go", "= 29500", "= 29501", "DefaultMasterPort: value changed"},
	{"Go", "agent/health.go", "HealthHandler()", "HealthHandler(...int)", "HealthHandler: changed"},

	{"Python", pythonSource + "__init__.py", "commit, prune", "commit", "prune: Public object was removed"},
	{"Python", pythonSource + "_save.py", "wait: bool = True", "wait: bool = False", "save(wait)"},
	{"Python", pythonSource + "dcp.py", "def load(state_dict:", "def load(state:", "load(state_dict)"},
	{"Python", pythonSource + "lightning.py", "keep: int | None = None,", "keep: int,", "__init__(keep)"},

	{"flags", runFlags, `"", "commit each`, `"done", "commit each`, `run --commit-on defaults to ""`},
	{"flags", runFlags, `"commit-deadline", "warn-after"`, `"warn-after"`, "reads $GPUFENCE_COMMIT_DEADLINE"},
	{"flags", runFlags, `IntSliceVar(&cfg.FatalExitCodes`, `StringSliceVar(new([]string)`, "takes intSlice"},
	{"flags", "cmd/gpufence/internal/checkpoint/read.go", `"output", "o"`, `"output", "f"`, "list --output is also -o"},
	{"flags", "cmd/gpufence/internal/checkpoint/checkpoint.go", "t.newUnpin(), ", "", "checkpoint unpin is a command"},
	{"flags", "cmd/gpufence-agent/main.go", `"boot-id-file"`, `"boot-file"`, "gpufence-agent --boot-id-file"},
	{"flags", "cmd/gpufence-coordinator/main.go", `"clean-up"`, `"cleanup"`, "gpufence-coordinator --clean-up"},

	{"variables", "cmd/gpufence-agent/main.go", `"NODE_NAME"`, `"HOST_NAME"`, "Go code names $NODE_NAME"},
	{"variables", pythonSource + "_cli.py", `"GPUFENCE_BIN"`, `"GPUFENCE_CLI"`, "Python code names $GPUFENCE_BIN"},

	{"running", "fencing/runner/torchrun.go", `RESTARTS": "0"`, `RESTARTS": "1"`, "PET_MAX_RESTARTS=0"},
	{"running", "coordinator/internal/webhook/inject.go", "fencing.EnvBin, Value", `"X", Value`, "a pod GPUFENCE_BIN"},
	{"running", "coordinator/internal/server/hosts.go", `"GET "`, `"PUT "`, "serves GET /v1/hosts"},
	{"running", "agent/health.go", "/healthz\"", "/livez\"", "agent's health port serves GET /healthz"},
	{"running", "agent/metrics.go", "lease_losses", "losses", "gpufence_agent_lease_losses_total is a COUNTER"},
	{"running", "coordinator/internal/metrics/metrics.go", `"verb", "code"`, `"verb", "status"`, "the label code"},
	{"running", "coordinator/internal/metrics/metrics.go", `"dead", "faulty"`, `"dead"`, `state="faulty"`},

	{"chart", "charts/gpufence/values.yaml", "profile: default", "", "sets .profile"},
	{"chart", valuesSchema, `["default", "fast"]`, `["default"]`, "values.profile: enum"},
	{"chart", valuesSchema, `"tag": {"type": "string"`, `"tag": {"minLength": 0, "type": "string"`, "tag: minLength"},
	{"chart", "charts/gpufence/templates/dashboard.yaml", "kind: ConfigMap", "kind: Secret", "makes ConfigMap"},

	{"CRD", crdFile, " masterAddr:", " master:", "status.masterAddr: removed"},
	{"CRD", crdFile, "- Idle", "- Asleep", "status.phase: enum"},
	{"CRD", crdFile, "maximum: 4096", "maximum: 4095", "status.size: maximum"},
	{"CRD", crdFile, "- runner", "- boot", "status.seats[]: boot is now required"},
	{"CRD", crdFile, "name: Spares", "name: Idle", "column Spares"},
}

func TestTheChecksNoticeWhatIsTakenAway(t *testing.T) {
	broken, err := checkOut(t.Context(), tools.Releases[0], "broken")
	rig.Must(t, err)
	for _, b := range breakages {
		source := readFile(t, broken.source, b.file)
		if count := strings.Count(source, b.from); count != 1 {
			t.Fatalf("%s has %q %d times, not once", b.file, b.from, count)
		}
		writeFile(t, filepath.Join(broken.source, b.file), strings.Replace(source, b.from, b.to, 1))
	}
	rig.Must(t, broken.build(t.Context()))

	for name, lost := range checks {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			if !slices.ContainsFunc(breakages, func(b breakage) bool { return b.check == name }) {
				t.Fatal("no breakage puts this check to the test")
			}
			report := strings.Join(lost(t, releases[0], broken), "\n")
			for _, b := range breakages {
				if b.check == name && !strings.Contains(report, b.report) {
					t.Errorf("%q is missing from the report:\n%s", b.report, report)
				}
			}
		})
	}
}
