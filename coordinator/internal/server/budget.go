package server

import (
	"encoding/base64"
	"encoding/json"
	"strings"
	"time"

	"golang.org/x/time/rate"
	"k8s.io/apimachinery/pkg/types"

	"github.com/gpufence/gpufence/coordinator/api/v1alpha1"
	"github.com/gpufence/gpufence/coordinator/internal/grants"
	"github.com/gpufence/gpufence/coordinator/internal/quota"
	"github.com/gpufence/gpufence/fencing"
)

// reviewBudget bounds the TokenReviews that callers can cause. A token must be charged before anyone
// knows that it is genuine, so a namespace pays only for those that name one of its fenced pods by UID.
// Only a caller that may read the namespace's pods or Fences can know one, and so spend its share.
type reviewBudget struct {
	namespaces quota.Rate[string]
	strangers  *rate.Limiter
}

func newReviewBudget() *reviewBudget {
	return &reviewBudget{
		// The burst is what a new leader needs for several of the largest gangs.
		namespaces: quota.Rate[string]{PerSecond: 300, Burst: 4 * fencing.MaxSize},
		strangers:  rate.NewLimiter(10, 100),
	}
}

func (b *reviewBudget) charge(token string, fenced func(grants.Caller) bool, now time.Time) error {
	who := allegedCaller(token)
	switch known := fenced(who); {
	case known && !b.namespaces.Allow(who.Namespace, now):
		return tooMany("namespace %s may present %v new tokens a second", who.Namespace, b.namespaces.PerSecond)
	case !known && !b.strangers.AllowN(now, 1):
		return tooMany("the token names no pod labelled %s, and only %v such tokens a second are reviewed", v1alpha1.LabelFence, b.strangers.Limit())
	}
	return nil
}

// allegedCaller is what a token says of itself, unchecked. It is nobody if the token cannot be read.
func allegedCaller(token string) grants.Caller {
	_, rest, _ := strings.Cut(token, ".")
	payload, _, _ := strings.Cut(rest, ".")
	data, _ := base64.RawURLEncoding.DecodeString(payload)
	var claims struct {
		Kubernetes struct {
			Namespace string
			Pod       struct {
				Name string
				UID  types.UID
			}
		} `json:"kubernetes.io"`
	}
	if json.Unmarshal(data, &claims) != nil {
		return grants.Caller{}
	}
	bound := claims.Kubernetes
	return grants.Caller{Namespace: bound.Namespace, PodRef: v1alpha1.PodRef{Pod: bound.Pod.Name, UID: bound.Pod.UID}}
}
