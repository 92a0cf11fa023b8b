package server

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/gpufence/gpufence/coordinator/api/v1alpha1"
	"github.com/gpufence/gpufence/coordinator/internal/grants"
	"github.com/gpufence/gpufence/fencing"
)

func caller(namespace string, pod int) grants.Caller {
	return grants.Caller{Namespace: namespace, PodRef: v1alpha1.PodRef{Pod: fmt.Sprint(pod), UID: types.UID(fmt.Sprint(namespace, pod))}}
}

func TestEachLimitSparesEveryoneElse(t *testing.T) {
	for _, test := range []struct {
		refusal    string
		verb       fencing.Verb
		pods, most int
		held       bool
		spared     grants.Caller
	}{
		{"4000 checks a second", fencing.VerbCheck, 1, 32768, false, caller("noisy", 0)},
		{"20 calls a second", fencing.VerbWatch, 1, 100, false, caller("noisy", 1)},
		{"32 calls open", fencing.VerbClaim, 1, 32, true, caller("noisy", 1)},
		{"16384 calls open", fencing.VerbClaim, 1000, 16384, true, caller("quiet", 0)},
	} {
		l, now := newLimits(), time.Unix(0, 0)
		for i := range test.most {
			done, err := l.admit(caller("noisy", i%test.pods), test.verb, now)
			if err != nil {
				t.Fatalf("call %d: %v", i, err)
			}
			if !test.held {
				done()
			}
		}
		if _, err := l.admit(caller("noisy", 0), test.verb, now); err == nil || !strings.Contains(err.Error(), test.refusal) {
			t.Errorf("got %v, want a refusal that says %q", err, test.refusal)
		}
		if _, err := l.admit(test.spared, fencing.VerbClaim, now); err != nil {
			t.Errorf("past %s: %v", test.refusal, err)
		}
	}
}
