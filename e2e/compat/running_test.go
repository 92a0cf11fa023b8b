//go:build compat

package compat

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
	admissionv1 "k8s.io/api/admission/v1"

	"github.com/gpufence/gpufence/coordinator/api/v1alpha1"
	"github.com/gpufence/gpufence/e2e/internal/rig"
	"github.com/gpufence/gpufence/fencing"
)

// inspection asks one version's running programs what they offer.
type inspection struct {
	world
	facts
	release *version
	client  *http.Client
}

// whileRunning finds out the routes, the metrics, and the environment that pods and commands are given.
func whileRunning(t *testing.T, release, v *version) (found facts) {
	// The subtest gives the control plane back as soon as it is done.
	t.Run(v.name, func(t *testing.T) {
		in := &inspection{world: newWorld(t).as(v), release: release}
		in.inspect()
		found = in.facts
		for _, metric := range release.grep(t, ".go", `"(gpufence_\w+)"`) {
			if v == release && len(found.with(metric+" is a ")) == 0 {
				t.Errorf("the release has the metric %s, but nothing here has it served", metric)
			}
		}
	})
	return found
}

func (in *inspection) inspect() {
	profiles := in.Plane.NewAddress()
	flags := []string{"--runner-image", "gpufence", "--profile-address", profiles}
	if !in.release.isFirst() {
		flags = append(flags, "--job-metrics", "1")
	}
	coordinator := in.StartCoordinator(flags...)
	agent := in.AddHost("gpu-a")
	in.AwaitLeader(0)
	authorities := x509.NewCertPool()
	authorities.AppendCertsFromPEM(in.Connection(rig.Pod{}).CA)
	in.client = &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: authorities}}}
	defer in.client.CloseIdleConnections()

	// The series that exist before any call are those of known values. Later ones depend on chance.
	in.noteMetrics(coordinator.Daemon, true)
	in.noteMetrics(agent, true)
	in.noteCommandsEnvironment()
	in.notePodsEnvironment(coordinator)
	if !in.release.isFirst() {
		in.startAJobWithMetrics()
	}
	in.noteMetrics(coordinator.Daemon, false)
	in.noteRoutes(map[string]string{
		"the coordinator's API":          "https://" + coordinator.API,
		"the coordinator's metrics port": "http://" + coordinator.Metrics,
		"the coordinator's health port":  "http://" + coordinator.Health,
		"the coordinator's profile port": "http://" + profiles,
		"the agent's metrics port":       "http://" + agent.Metrics,
		"the agent's health port":        "http://" + agent.Health,
	})
}

func (in *inspection) startAJobWithMetrics() {
	job := in.NewJob("measured")
	const script = `date >"$(gpufence checkpoint begin one)/file" && gpufence checkpoint commit one && while gpufence step $((n += 1)); do sleep 0.2; done`
	job.Run(job.AddPod("measured", "gpu-a"), "--", "sh", "-c", script)
	rig.Await(in, "the job's step and checkpoint are served", func() bool {
		_, page := in.call(http.MethodGet, "http://"+in.Coordinators[0].Metrics+"/metrics", nil)
		return bytes.Contains(page, []byte("gpufence_job_checkpoint_age_seconds{"))
	})
}

func (in *inspection) call(method, url string, body []byte) (status int, reply []byte) {
	in.Helper()
	request, err := http.NewRequestWithContext(in.Context(), method, url, bytes.NewReader(body))
	rig.Must(in, err)
	request.Header.Set("Content-Type", "application/json")
	response, err := in.client.Do(request)
	rig.Must(in, err)
	defer response.Body.Close()
	reply, err = io.ReadAll(response.Body)
	rig.Must(in, err)
	return response.StatusCode, reply
}

// noteRoutes tries each path of the release's OpenAPI file, and whatever looks like a path in its code.
func (in *inspection) noteRoutes(listeners map[string]string) {
	paths := in.release.grep(in.t, ".go", `[" ](/[a-z][a-z0-9/]*)[", ]`)
	for path := range field[object](decode(in.t, readFile(in.t, in.release.source, "docs/openapi.yaml")), "paths") {
		paths = append(paths, strings.ReplaceAll(path, "{fence}", "llama"))
	}
	for listener, address := range listeners {
		for _, path := range paths {
			for _, method := range []string{http.MethodGet, http.MethodPost} {
				status, _ := in.call(method, address+path, nil)
				if status != http.StatusNotFound && status != http.StatusMethodNotAllowed {
					in.addf("%s serves %s %s", listener, method, path)
				}
			}
		}
	}
}

// noteMetrics leaves out the metrics of libraries.
func (in *inspection) noteMetrics(daemon rig.Daemon, withValues bool) {
	_, page := in.call(http.MethodGet, "http://"+daemon.Metrics+"/metrics", nil)
	parser := expfmt.NewTextParser(model.LegacyValidation)
	families, err := parser.TextToMetricFamilies(bytes.NewReader(page))
	rig.Must(in, err)
	for name, family := range families {
		if !strings.HasPrefix(name, "gpufence_") {
			continue
		}
		in.addf("%s is a %s", name, family.GetType())
		for _, series := range family.GetMetric() {
			for _, label := range series.GetLabel() {
				in.addf("%s has the label %s", name, label.GetName())
				if withValues {
					in.addf("%s has a series with %s=%q", name, label.GetName(), label.GetValue())
				}
			}
		}
	}
}

// noteCommandsEnvironment runs a command that writes down its variables, and what each placeholder became.
func (in *inspection) noteCommandsEnvironment() {
	job, dump := in.NewJob("llama"), filepath.Join(in.Dir, "environment")
	args := []string{
		"--address", "127.0.0.9", "--keep", "3", "--stage", filepath.Join(in.Dir, "stage"), "--",
		"sh", "-c", `{ env -0; printf '%s\0' "$@"; } >"$0"`, dump,
	}
	for _, name := range in.release.grep(in.t, ".go", `"\{gpufence\.([a-z-]+)\}"`) {
		args = append(args, fmt.Sprintf("the placeholder %s as {gpufence.%[1]s}", name))
	}
	pod := job.AddPod("worker", "gpu-a")
	in.expectExit(job.Run(pod, args...), 0)

	status, inherited := job.Status(), slices.Concat(os.Environ(), job.Env(pod))
	term := regexp.MustCompile(`-t(\d+)-`).FindStringSubmatch(status.Token)[1]
	steady := strings.NewReplacer(status.Token, "TOKEN", "TERM="+term, "TERM=N", in.Dir, "DIR", in.Programs.Bin, "BIN")
	for entry := range strings.SplitSeq(strings.TrimSuffix(readFile(in.t, dump), "\x00"), "\x00") {
		if slices.Contains(inherited, entry) || strings.HasPrefix(entry, fencing.EnvSocket+"=") { // a socket has a random name
			entry, _, _ = strings.Cut(entry, "=")
		}
		in.addf("the command gets %s", steady.Replace(entry))
	}
}

// notePodsEnvironment asks the admission webhook about a pod, as the API server would.
func (in *inspection) notePodsEnvironment(coordinator *rig.Coordinator) {
	pod := in.NewJob("llama").NewPod("admitted", "gpu-a")
	pod.Annotations = map[string]string{v1alpha1.AnnotationStore: "s3://bucket/llama", v1alpha1.AnnotationSize: "2"}
	pod.Spec.Containers[0].Command = []string{"train"}
	request, err := json.Marshal(object{
		"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview",
		"request": object{"uid": "1", "operation": admissionv1.Create, "object": pod},
	})
	rig.Must(in, err)
	_, reply := in.call(http.MethodPost, "https://"+coordinator.API+"/v1/admit", request)
	var review admissionv1.AdmissionReview
	rig.Must(in, json.Unmarshal(reply, &review))
	for _, match := range regexp.MustCompile(`"name":"([A-Z_]+)"`).FindAllSubmatch(review.Response.Patch, -1) {
		in.addf("the webhook gives a pod %s", match[1])
	}
}
