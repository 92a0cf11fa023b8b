package server

import (
	"fmt"
	"net/http"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/gpufence/gpufence/coordinator/internal/grants"
	"github.com/gpufence/gpufence/coordinator/internal/quota"
	"github.com/gpufence/gpufence/fencing"
)

// limits share the leader between callers. A namespace's leave room for several of the largest gangs.
type limits struct {
	checks        quota.Rate[string]
	calls         quota.Rate[types.UID]
	podOpen       quota.Open[types.UID]
	namespaceOpen quota.Open[string]
}

func newLimits() *limits {
	return &limits{
		checks:        quota.Rate[string]{PerSecond: 4000, Burst: 8 * fencing.MaxSize},
		calls:         quota.Rate[types.UID]{PerSecond: 20, Burst: 100},
		podOpen:       quota.Open[types.UID]{Most: 32},
		namespaceOpen: quota.Open[string]{Most: 4 * fencing.MaxSize},
	}
}

// admit returns what to call when the call is over. Checks have a budget apart, so that a trainer's cannot silence its runner.
func (l *limits) admit(who grants.Caller, verb fencing.Verb, now time.Time) (done func(), err error) {
	switch {
	case verb == fencing.VerbCheck && l.checks.Allow(who.Namespace, now):
		return func() {}, nil
	case verb == fencing.VerbCheck:
		return nil, tooMany("namespace %s may make %v checks a second", who.Namespace, l.checks.PerSecond)
	case !l.calls.Allow(who.UID, now):
		return nil, tooMany("pod %s may make %v calls a second; set waitMillis, so that a call is held until there is news", who.Pod, l.calls.PerSecond)
	case !l.podOpen.Enter(who.UID):
		return nil, tooMany("pod %s may have %d calls open at once", who.Pod, l.podOpen.Most)
	case !l.namespaceOpen.Enter(who.Namespace):
		l.podOpen.Leave(who.UID)
		return nil, tooMany("namespace %s may have %d calls open at once", who.Namespace, l.namespaceOpen.Most)
	}
	return func() { l.podOpen.Leave(who.UID); l.namespaceOpen.Leave(who.Namespace) }, nil
}

func tooMany(format string, args ...any) error {
	return &fencing.APIError{Status: http.StatusTooManyRequests, Message: fmt.Sprintf(format, args...)}
}
