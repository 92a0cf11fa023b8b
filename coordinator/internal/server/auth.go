package server

import (
	"context"
	"crypto/sha256"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/singleflight"
	authenticationv1 "k8s.io/api/authentication/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/cache"
	"k8s.io/apimachinery/pkg/util/wait"
	authenticationv1client "k8s.io/client-go/kubernetes/typed/authentication/v1"

	"github.com/gpufence/gpufence/coordinator/api/v1alpha1"
	"github.com/gpufence/gpufence/coordinator/internal/grants"
	"github.com/gpufence/gpufence/fencing"
)

const (
	// acceptedFor, with up to as much again of jitter, is how long a review is remembered.
	// That the pod still exists is checked at every call all the same.
	acceptedFor = time.Minute
	refusedFor  = 2 * time.Second
	maxReviews  = 1 << 16

	accountPrefix = "system:serviceaccount:"
	extraPrefix   = "authentication.kubernetes.io/"
)

// Authenticator finds out which pod a token belongs to.
type Authenticator struct {
	reviews  authenticationv1client.TokenReviewInterface
	verdicts *cache.LRUExpireCache
	inFlight singleflight.Group
	budget   *reviewBudget
}

type verdict struct {
	who grants.Caller
	err error
}

// NewAuthenticator returns an Authenticator that asks the API server once a minute or so for each token.
func NewAuthenticator(reviews authenticationv1client.TokenReviewInterface) *Authenticator {
	return &Authenticator{reviews: reviews, verdicts: cache.NewLRUExpireCache(maxReviews), budget: newReviewBudget()}
}

func bearerOf(r *http.Request) (string, error) {
	scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	if token = strings.TrimSpace(token); !strings.EqualFold(scheme, "Bearer") || token == "" {
		return "", unauthorized("the call has no bearer token")
	}
	return token, nil
}

// authenticate asks fenced whether a pod that a token names is a fenced one.
func (a *Authenticator) authenticate(ctx context.Context, token string, fenced func(grants.Caller) bool) (grants.Caller, error) {
	digest := sha256.Sum256([]byte(token))
	if known, ok := a.verdicts.Get(digest); ok {
		return known.(verdict).who, known.(verdict).err
	}
	// The review outlives a caller that gives up, so that its next call finds the answer.
	reviewed := a.inFlight.DoChan(string(digest[:]), func() (any, error) {
		if err := a.budget.charge(token, fenced, time.Now()); err != nil {
			return verdict{err: err}, nil
		}
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
		defer cancel()
		status, err := review(ctx, a.reviews, token)
		if err != nil {
			return verdict{err: err}, nil
		}
		who, err := callerOf(status)
		ttl := wait.Jitter(acceptedFor, 1)
		if err != nil {
			ttl = refusedFor
		}
		a.verdicts.Add(digest, verdict{who, err}, ttl)
		return verdict{who, err}, nil
	})
	select {
	case result := <-reviewed:
		return result.Val.(verdict).who, result.Val.(verdict).err
	case <-ctx.Done():
		return grants.Caller{}, fmt.Errorf("review the caller's token: %w", ctx.Err())
	}
}

func review(ctx context.Context, reviews authenticationv1client.TokenReviewInterface, token string) (authenticationv1.TokenReviewStatus, error) {
	request := &authenticationv1.TokenReview{Spec: authenticationv1.TokenReviewSpec{Token: token, Audiences: []string{fencing.Audience}}}
	reviewed, err := reviews.Create(ctx, request, metav1.CreateOptions{})
	if err != nil {
		return authenticationv1.TokenReviewStatus{}, fmt.Errorf("review the caller's token: %w", err)
	}
	return reviewed.Status, nil
}

func callerOf(status authenticationv1.TokenReviewStatus) (grants.Caller, error) {
	if !status.Authenticated || !slices.Contains(status.Audiences, fencing.Audience) {
		return grants.Caller{}, unauthorized("the API server refuses the token (" + status.Error + ")")
	}
	extra := func(name string) string {
		if values := status.User.Extra[extraPrefix+name]; len(values) == 1 {
			return values[0]
		}
		return ""
	}
	account, isServiceAccount := strings.CutPrefix(status.User.Username, accountPrefix)
	namespace, _, _ := strings.Cut(account, ":")
	pod := v1alpha1.PodRef{Pod: extra("pod-name"), UID: types.UID(extra("pod-uid")), Host: extra("node-name")}
	if !isServiceAccount || pod.Pod == "" || pod.UID == "" || pod.Host == "" {
		return grants.Caller{}, unauthorized("the token is not bound to a pod on a node")
	}
	return grants.Caller{Namespace: namespace, PodRef: pod}, nil
}

func unauthorized(problem string) error {
	return &fencing.APIError{
		Status:  http.StatusUnauthorized,
		Message: fmt.Sprintf("%s; present the pod's projected service-account token with the audience %q", problem, fencing.Audience),
	}
}
