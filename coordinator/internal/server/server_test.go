package server

import (
	"bytes"
	"errors"
	"net/http"
	"net/http/httptest"
	"testing"

	"k8s.io/apimachinery/pkg/types"

	"github.com/gpufence/gpufence/coordinator/api/v1alpha1"
	"github.com/gpufence/gpufence/coordinator/internal/seating"
	"github.com/gpufence/gpufence/fencing"
	"github.com/gpufence/gpufence/lease/liveness"
)

func FuzzARequestIsRefusedOrDecidedSoundly(f *testing.F) {
	f.Add("llama", tokenOf(caller("jobs", 0), 1), []byte(`{"runner":"r","floor":41,"size":1,"store":"/ckpt","address":"::1","maxFailures":2,"waitMillis":500}`))
	f.Add("a.b", "x", []byte(`{"runner":"r","token":"a4611686018427387903-t1-0000000000000000","exitCode":1,"fatal":true,"detail":"é"}`))
	f.Add("llama", "x", []byte(`{"runner":"r","floor":4611686018427387904}`))
	f.Fuzz(func(t *testing.T, fence, bearer string, body []byte) {
		allegedCaller(bearer)
		pod := seating.Pod{PodRef: v1alpha1.PodRef{Pod: "p", UID: "p", Host: "h"}}
		in := seating.Input{
			Pods: map[types.UID]seating.Pod{pod.UID: pod},
			Host: func(string) seating.Host { return seating.Host{Status: liveness.Status{State: liveness.Up}} },
		}
		for _, verb := range []fencing.Verb{fencing.VerbClaim, fencing.VerbWatch, fencing.VerbCheck, fencing.VerbFinish, fencing.VerbRelease} {
			r := httptest.NewRequestWithContext(t.Context(), http.MethodPost, "/", bytes.NewReader(body))
			r.SetPathValue("fence", fence)
			r.Header.Set("Authorization", "Bearer "+bearer)
			c, err := parse(httptest.NewRecorder(), r, verb)
			if refusal, ok := errors.AsType[*fencing.APIError](err); ok && refusal.Status/100 == 4 {
				continue
			}
			if wait := c.until.Sub(c.Since); err != nil || wait < 0 || wait > maxWait {
				t.Fatalf("%s: it waits %v: %v", verb, wait, err)
			}
			in.Calls = map[types.UID]seating.Call{pod.UID: c.Call}
			decision := seating.Decide(in, &seating.Timers{})
			token, _ := fencing.ParseToken(decision.Status.Token)
			usable := fencing.Request{Token: token}.Validate(fencing.VerbCheck) == nil
			if decision.Granted && (!usable || token.Attempt <= max(c.Floor, c.Token.Attempt)) {
				t.Fatalf("%s was granted %q", verb, decision.Status.Token)
			}
			in.Status = decision.Status
			_, _, _ = seating.NewSaved("jobs", &decision.Status).Answer(c.Call, pod, in.Host("h"))
		}
	})
}
