package integration

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpufence/gpufence/e2e/internal/rig"
	"github.com/gpufence/gpufence/e2e/internal/tools"
	"github.com/gpufence/gpufence/fencing"
	"github.com/gpufence/gpufence/fencing/fencingtest"
)

// TestOwnRunners has one world for all that a runner's author is given.
func TestOwnRunners(t *testing.T) {
	w, _ := newSmallWorld(t)
	w.AwaitLeader(0)
	onReal := func(t *testing.T) cluster { return w.newRealCluster(t) }
	runTogether(t, map[string]func(*testing.T){
		"stories":    func(t *testing.T) { tellAll(t, runnerStories, onReal) },
		"PostgreSQL": func(t *testing.T) { testPostgresRecipe(t, onReal) },
		"curl":       func(t *testing.T) { testCurlWalkThrough(t, w.newRealCluster(t)) },
	})
	// These take the coordinator away from whatever else runs.
	t.Run("outage", func(t *testing.T) { anOutageEndsNothing(story{t, onReal(t)}) })
	t.Run("OpenAPI", func(t *testing.T) { testCallsAgainstOpenAPI(t, w.newRealCluster(t)) })
}

func TestTheFakeTellsTheSameStories(t *testing.T) {
	t.Parallel()
	onFake := func(t *testing.T) cluster {
		fake := fencingtest.NewCoordinator("llama")
		t.Cleanup(fake.Close)
		return fake
	}
	tellAll(t, runnerStories, onFake)
	t.Run("outage", func(t *testing.T) { anOutageEndsNothing(story{t, onFake(t)}) })
}

var runnerStories = map[string]func(story){
	"a revoked holder goes on under the next token": func(s story) {
		a := s.pod("a", fencing.Terms{Address: "10.0.0.1"})
		first := a.claim()
		equal(s, fencing.Grant{Token: first.Token, Attempt: 1, Namespace: first.Namespace, Size: 1, MasterAddr: "10.0.0.1"}, first)
		equal(s, "current", a.check(first.Token))
		s.Revoke()
		equal(s, "ended gracefully", a.watch())
		equal(s, "stale", a.check(first.Token))
		equal(s, int64(2), a.claim().Attempt)
		equal(s, "ended", describeEnd(a.Watch(s.bounded(), first.Token)))
		equal(s, "stale", a.check(fencing.Token{Attempt: 2, Term: first.Token.Term, Grant: first.Token.Grant}))
	},
	"tokens lie above the floor": func(s story) {
		a := s.pod("a", fencing.Terms{})
		a.floor.Store(41)
		first := a.claim()
		equal(s, []any{int64(42), false}, []any{first.Attempt, first.StoreOpened})
		a.floor.Store(50)
		equal(s, "ended", a.watch())
		second := a.claim()
		equal(s, []any{int64(51), true}, []any{second.Attempt, second.StoreOpened})
	},
	"a spare's floor ends an attempt below it": func(s story) {
		a, spare := s.pod("a", fencing.Terms{}), s.pod("spare", fencing.Terms{})
		a.claim()
		spare.floor.Store(9)
		spare.startClaim()
		equal(s, "ended", a.watch())
		equal(s, int64(10), a.claim().Attempt)
	},
	"a claim with the current token ends its attempt": func(s story) {
		a := s.pod("a", fencing.Terms{})
		first := a.claim()
		equal(s, int64(2), a.claim().Attempt)
		equal(s, "stale", a.check(first.Token))
	},
	"a gang waits until enough claims agree": func(s story) {
		terms := fencing.Terms{Size: 2, Store: "one"}
		a, b, odd := s.pod("a", terms), s.pod("b", terms), s.pod("odd", fencing.Terms{Size: 2, Store: "another"})
		granted := a.startClaim()
		odd.startClaim()
		a.awaitWaiting()
		odd.awaitWaiting()
		second, first := b.claim(), granted()
		equal(s, first.Token, second.Token)
		equal(s, []int32{0, 1, 2}, []int32{first.Rank, second.Rank, second.Size})
	},
	"a spare takes a lost rank once the survivor has stopped": func(s story) {
		gang := s.gang(2)
		spare := s.pod("spare", fencing.Terms{Size: 2})
		granted := spare.startClaim()
		s.DeletePod(gang[0].name)
		equal(s, []string{"ended", "ended"}, []string{gang[0].watch(), gang[1].watch()})
		equal(s, "refused with 410", describeRefusal(gang[0].Claim(s.bounded())))
		spare.awaitWaiting()
		survivor, newcomer := gang[1].claim(), granted()
		equal(s, survivor.Token, newcomer.Token)
		equal(s, []any{int64(2), int32(0), int32(1)}, []any{survivor.Attempt, newcomer.Rank, survivor.Rank})
	},
	"the longest-waiting spare follows a release, though not before it": func(s story) {
		a, early, late := s.pod("a", fencing.Terms{}), s.pod("early", fencing.Terms{}), s.pod("late", fencing.Terms{})
		a.claim()
		granted := early.startClaim()
		early.awaitWaiting()
		late.startClaim()
		s.Revoke()
		equal(s, "ended gracefully", a.watch())
		late.awaitWaiting()
		equal(s, "could not tell", a.check(fencing.Token{Attempt: 2}))
		rig.Must(s, a.Release(s.bounded()))
		equal(s, int64(2), granted().Attempt)
	},
	"a release leaves the others time to save": func(s story) {
		gang := s.gang(2)
		rig.Must(s, gang[0].Release(s.bounded()))
		equal(s, "ended gracefully", gang[1].watch())
	},
	"a stopping seat tells the others, and is waited for": func(s story) {
		gang := s.gang(2)
		granted := s.pod("spare", fencing.Terms{Size: 2}).startClaim()
		equal(s, "ended gracefully", describeEnd(gang[0].Stopping(s.bounded(), gang[0].token)))
		equal(s, "ended gracefully", gang[1].watch())
		first, survivor := gang[0].token, gang[1].startClaim()
		gang[1].awaitWaiting()
		equal(s, "current", gang[0].check(first))
		rig.Must(s, gang[0].Release(s.bounded()))
		equal(s, []int32{0, 1}, []int32{granted().Rank, survivor().Rank})
		equal(s, "stale", gang[1].check(first))
	},
	"a grant names what every seat can do": func(s story) {
		granted := s.pod("a", fencing.Terms{Size: 2, Abilities: "x,y"}).startClaim()
		second := s.pod("b", fencing.Terms{Size: 2, Abilities: "z,y"}).claim()
		equal(s, []fencing.Abilities{"y", "y"}, []fencing.Abilities{granted().Abilities, second.Abilities})
	},
	"a lasting ability waits for an old spare to go, and then shuts such runners out": func(s story) {
		first, old := s.pod("first", fencing.Terms{}), s.pod("old", fencing.Terms{})
		a := s.pod("a", fencing.Terms{Abilities: "store-2"})
		first.claim()
		granted := a.startClaim()
		a.awaitWaiting()
		refused := inBackground(func() string { return describeRefusal(old.Claim(s.bounded())) })
		old.awaitWaiting()
		rig.Must(s, first.Release(s.bounded()))
		equal(s, fencing.Abilities(""), granted().Abilities)
		s.DeletePod("old")
		equal(s, "refused with 410", <-refused)
		rig.Await(s, "the ability is granted", func() bool { return a.claim().Abilities == "store-2" })

		first.startClaim()
		first.awaitWaiting()
		rig.Must(s, a.Release(s.bounded()))
		equal(s, fencing.Abilities("store-2"), a.claim().Abilities)
	},
	"a failure counts though its runner releases and claims again": func(s story) {
		a := s.pod("a", fencing.Terms{MaxFailures: 2})
		for range 2 {
			a.claim()
			equal(s, "ended", a.finish(fencing.Result{ExitCode: 7}))
			rig.Must(s, a.Release(s.bounded()))
		}
		equal(s, "finished with 7", describeRefusal(a.Claim(s.bounded())))
	},
	"success takes every seat, and sends spares home": func(s story) {
		gang := s.gang(2)
		early := inBackground(func() string { return gang[0].finish(fencing.Result{}) })
		gang[0].awaitWaiting()
		equal(s, "current", gang[1].check(gang[1].token))
		equal(s, []string{"finished with 0", "finished with 0"}, []string{gang[1].finish(fencing.Result{}), <-early})
		equal(s, "stale", gang[1].check(gang[1].token))
		equal(s, "finished with 0", describeRefusal(s.pod("late", fencing.Terms{Size: 2}).Claim(s.bounded())))
	},
	"a seat that succeeded runs again if another fails": func(s story) {
		gang := s.gang(2)
		early := inBackground(func() string { return gang[0].finish(fencing.Result{}) })
		equal(s, []string{"ended", "ended"}, []string{gang[1].finish(fencing.Result{ExitCode: 1}), <-early})
		granted := gang[1].startClaim()
		equal(s, []any{int64(2), int32(1)}, []any{gang[0].claim().Attempt, granted().Rank})
	},
	"a commit refills the budget": func(s story) {
		a := s.pod("a", fencing.Terms{MaxFailures: 2})
		for _, committed := range []bool{false, true, true} {
			a.claim()
			a.committed.Store(committed)
			equal(s, "ended", a.finish(fencing.Result{ExitCode: 7}))
		}
		equal(s, int64(4), a.claim().Attempt)
	},
	"a fatal failure finishes at once": func(s story) {
		gang := s.gang(2)
		equal(s, "finished with 42", gang[1].finish(fencing.Result{ExitCode: 42, Fatal: true}))
		equal(s, "finished with 42", gang[0].watch())
	},
	"a second runner in a pod replaces the first": func(s story) {
		cfg := s.AddPod("a")
		first, second := s.runner("a", cfg), s.runner("a", cfg)
		first.claim()
		equal(s, int64(2), second.claim().Attempt)
		equal(s, "ended", first.watch())
		equal(s, "refused with 409", describeRefusal(first.Claim(s.bounded())))
	},
	"a holder's last token repairs a deleted Fence": func(s story) {
		a := s.pod("a", fencing.Terms{})
		first := a.claim()
		s.DeleteFence()
		equal(s, "ended gracefully", a.watch())
		equal(s, "could not tell", a.check(first.Token))
		equal(s, int64(2), a.claim().Attempt)
	},
	"a pod may claim only its own Fence": func(s story) {
		cfg := s.AddPod("a")
		cfg.Fence = "another"
		equal(s, "refused with 403", describeRefusal(s.runner("a", cfg).Claim(s.bounded())))
	},
}

func anOutageEndsNothing(s story) {
	a := s.pod("a", fencing.Terms{})
	token := a.claim().Token
	s.SetDown(true)
	watched := inBackground(a.watch)
	// The client asks for progress before each try, so this counts failed calls.
	tries := a.calls.Load()
	rig.Await(s, "the watch has been retried", func() bool { return a.calls.Load() > tries+3 })
	brief, cancel := context.WithTimeout(s.Context(), 100*time.Millisecond)
	defer cancel()
	equal(s, "could not tell", describeCheck(a.Check(brief, token)))
	s.SetDown(false)
	equal(s, "current", a.check(token))
	equal(s, 0, len(watched))
	s.Revoke()
	equal(s, "ended gracefully", <-watched)
}

// testCurlWalkThrough runs the shell blocks of the manual's page, and compares what they print with what it shows.
func testCurlWalkThrough(t *testing.T, c *realCluster) {
	tools.Need(t, "curl", "curl")
	tools.Need(t, "jq", "jq")
	page, err := os.ReadFile("../../docs/api.md")
	rig.Must(t, err)
	var script, shown string
	for _, block := range regexp.MustCompile("(?s)```sh\n(.*?)```").FindAllStringSubmatch(string(page), -1) {
		script += block[1]
	}
	for _, line := range regexp.MustCompile(`(?m)^# (\{.*\n)`).FindAllStringSubmatch(script, -1) {
		shown += line[1]
	}
	pod := c.job.AddPod(c.podName("a"), "gpu-a")
	argv := append(append([]string{"env", "TMPDIR=" + t.TempDir()}, c.job.Env(pod)...), "sh", "-eu", "-c", script)
	printed, err := tools.Output(story{t, c}.bounded(), argv...)
	rig.Must(t, err)
	tokens := regexp.MustCompile(`-t\d+-[0-9a-f]{16}`)
	equal(t, tokens.ReplaceAllString(shown, ""), tokens.ReplaceAllString(printed+"\n", ""))
}

// cluster is what the fake offers a test.
type cluster interface {
	AddPod(name string) fencing.Config
	DeletePod(name string)
	Revoke()
	DeleteFence()
	SetDown(down bool)
}

// realCluster is a Fence of its own, in a world that other subtests share.
type realCluster struct {
	world
	shared *rig.Rig
	job    *rig.Job
}

var realClusters atomic.Int32

func (w world) newRealCluster(t *testing.T) *realCluster {
	own := *w.Rig
	own.T = t
	return &realCluster{world: world{Rig: &own, t: t}, shared: w.Rig, job: own.NewJob(fmt.Sprint("fence-", realClusters.Add(1)))}
}

func (c *realCluster) podName(name string) string { return c.job.Name + "-" + name }

func (c *realCluster) AddPod(name string) fencing.Config {
	pod := c.job.AddPod(c.podName(name), "gpu-a", ownedBy("job-1"), func(pod *corev1.Pod) {
		pod.Spec.TerminationGracePeriodSeconds = new(int64(3600)) // the fake's never ends
	})
	return fencing.Config{Fence: c.job.Name, Connection: c.Connection(pod)}
}

func (c *realCluster) DeletePod(name string) {
	c.delete(&corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: rig.JobNamespace, Name: c.podName(name)}}, client.GracePeriodSeconds(0))
}

func (c *realCluster) Revoke()      { c.revoke(c.job) }
func (c *realCluster) DeleteFence() { c.delete(fence(c.job)) }

// SetDown stops the world's only coordinator, or starts another at its address.
func (c *realCluster) SetDown(down bool) {
	old := c.shared.Coordinators[0]
	if down {
		old.Stop(time.Minute)
		return
	}
	c.shared.Coordinators = nil
	c.shared.StartCoordinator("--api-address", old.API).API = old.API
}

// story is one Fence's, on either kind of cluster.
type story struct {
	*testing.T
	cluster
}

func tellAll(t *testing.T, stories map[string]func(story), newCluster func(*testing.T) cluster) {
	tests := map[string]func(*testing.T){}
	for name, tell := range stories {
		tests[name] = func(t *testing.T) { tell(story{t, newCluster(t)}) }
	}
	runTogether(t, tests)
}

// runTogether is for subtests that mostly wait, and so need not queue for the few places of -parallel.
func runTogether(t *testing.T, tests map[string]func(*testing.T)) {
	var running sync.WaitGroup
	for name, test := range tests {
		running.Go(func() { t.Run(name, test) })
	}
	running.Wait()
}

// inBackground calls f on a goroutine of its own.
func inBackground[T any](f func() T) <-chan T {
	result := make(chan T, 1)
	go func() { result <- f() }()
	return result
}

// bounded is for one call, and lasts far longer than any should take.
func (s story) bounded() context.Context {
	ctx, cancel := context.WithTimeout(s.Context(), 90*time.Second)
	s.Cleanup(cancel)
	return ctx
}

// ownRunner is a Client, with what it reports and what it has heard.
type ownRunner struct {
	*fencing.Client
	s         story
	name      string
	token     fencing.Token
	floor     atomic.Int64
	committed atomic.Bool
	calls     atomic.Int64
	waiting   atomic.Bool
}

func (s story) pod(name string, terms fencing.Terms) *ownRunner {
	cfg := s.AddPod(name)
	cfg.Terms = terms
	return s.runner(name, cfg)
}

func (s story) runner(name string, cfg fencing.Config) *ownRunner {
	r := &ownRunner{s: s, name: name}
	cfg.Log = slog.New(slog.NewTextHandler(r, nil))
	cfg.Progress = func() fencing.Progress {
		r.calls.Add(1)
		return fencing.Progress{Floor: r.floor.Load(), Committed: r.committed.Load()}
	}
	var err error
	r.Client, err = fencing.NewClient(cfg)
	rig.Must(s, err)
	return r
}

// gang seats so many runners, and returns them by rank.
func (s story) gang(size int32) []*ownRunner {
	claims := map[*ownRunner]func() fencing.Grant{}
	for i := range size {
		r := s.pod(fmt.Sprint("seat-", i), fencing.Terms{Size: size})
		claims[r] = r.startClaim()
	}
	gang := make([]*ownRunner, size)
	for r, granted := range claims {
		gang[granted().Rank] = r
	}
	return gang
}

// Write hears the client's log.
func (r *ownRunner) Write(line []byte) (int, error) {
	if strings.Contains(string(line), `msg="waiting`) {
		r.waiting.Store(true)
	}
	return len(line), nil
}

// awaitWaiting waits until a call has been held for as long as it allows, with no news.
func (r *ownRunner) awaitWaiting() {
	r.s.Helper()
	rig.Await(r.s, r.name+" is told to wait", r.waiting.Load)
}

// startClaim returns a function that waits for the grant.
func (r *ownRunner) startClaim() func() fencing.Grant {
	var grant fencing.Grant
	claimed := inBackground(func() (err error) {
		grant, err = r.Claim(r.s.bounded())
		return err
	})
	return func() fencing.Grant {
		r.s.Helper()
		rig.Must(r.s, <-claimed)
		r.token = grant.Token
		r.waiting.Store(false)
		return grant
	}
}

func (r *ownRunner) claim() fencing.Grant {
	r.s.Helper()
	return r.startClaim()()
}

func (r *ownRunner) watch() string { return describeEnd(r.Watch(r.s.bounded(), r.token)) }

func (r *ownRunner) finish(result fencing.Result) string {
	return describeEnd(r.Finish(r.s.bounded(), r.token, result))
}

func (r *ownRunner) check(token fencing.Token) string {
	return describeCheck(r.Check(r.s.bounded(), token))
}

func describeEnd(end fencing.End, err error) string {
	switch {
	case err != nil:
		return err.Error()
	case end.Outcome != nil:
		return fmt.Sprint("finished with ", end.Outcome.ExitCode)
	case end.Graceful:
		return "ended gracefully"
	}
	return "ended"
}

func describeCheck(err error) string {
	switch {
	case err == nil:
		return "current"
	case errors.Is(err, fencing.ErrStale):
		return "stale"
	}
	return "could not tell"
}

func describeRefusal(grant fencing.Grant, err error) string {
	if outcome, ok := errors.AsType[*fencing.Outcome](err); ok {
		return fmt.Sprint("finished with ", outcome.ExitCode)
	}
	if refusal, ok := errors.AsType[*fencing.APIError](err); ok {
		return fmt.Sprint("refused with ", refusal.Status)
	}
	return fmt.Sprint(grant, err)
}
