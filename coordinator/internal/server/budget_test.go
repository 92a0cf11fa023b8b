package server

import (
	"encoding/base64"
	"fmt"
	"strings"
	"testing"

	"golang.org/x/time/rate"
	authenticationv1 "k8s.io/api/authentication/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/fake"
	k8stesting "k8s.io/client-go/testing"

	"github.com/gpufence/gpufence/coordinator/internal/grants"
	"github.com/gpufence/gpufence/coordinator/internal/quota"
)

func tokenOf(who grants.Caller, serial int) string {
	claims := fmt.Appendf(nil, `{"kubernetes.io":{"namespace":%q,"pod":{"name":%q,"uid":%q}}}`, who.Namespace, who.Pod, who.UID)
	return fmt.Sprintf("header.%s.%d", base64.RawURLEncoding.EncodeToString(claims), serial)
}

func TestNobodyCanSpendAnotherNamespacesReviews(t *testing.T) {
	clientset := fake.NewClientset()
	clientset.PrependReactor("create", "tokenreviews", func(k8stesting.Action) (bool, runtime.Object, error) {
		return true, &authenticationv1.TokenReview{}, nil
	})
	a := NewAuthenticator(clientset.AuthenticationV1().TokenReviews())
	a.budget = &reviewBudget{namespaces: quota.Rate[string]{Burst: 1}, strangers: rate.NewLimiter(0, 1)}
	noisy, quiet, guessed := caller("noisy", 0), caller("quiet", 0), caller("quiet", 0)
	guessed.UID = "a guess"
	fenced := func(who grants.Caller) bool { return who == noisy || who == quiet }
	const reviewed = "the API server refuses the token"
	for i, test := range []struct {
		who    grants.Caller
		answer string
	}{
		{noisy, reviewed},
		{noisy, "namespace noisy may present"},
		{guessed, reviewed},
		{guessed, "names no pod labelled"},
		{caller("invented", 0), "names no pod labelled"},
		{quiet, reviewed},
	} {
		if _, err := a.authenticate(t.Context(), tokenOf(test.who, i), fenced); !strings.Contains(err.Error(), test.answer) {
			t.Errorf("token %d: got %v, want %s", i, err, test.answer)
		}
	}
	if reviews := len(clientset.Actions()); reviews != 3 {
		t.Errorf("%d reviews, want 3", reviews)
	}
}
