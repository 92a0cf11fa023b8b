package integration

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/gpufence/gpufence/e2e/internal/rig"
	"github.com/gpufence/gpufence/fencing"
)

// BenchmarkSave writes and syncs 1 GiB in eight files, between the CLI's begin and commit. It compares the
// whole with the writing alone in the same save, since a disk's speed varies far more than the two calls take.
func BenchmarkSave(b *testing.B) {
	dir, shard := b.TempDir(), make([]byte, 128<<20)
	_, _ = rand.Read(shard)
	sh := shell{b, []string{"GPUFENCE_STORE=" + filepath.Join(dir, "store"), "GPUFENCE_TOKEN=" + firstToken}}
	sh.checkpoint(0, "", "open")
	var writing, overhead []time.Duration
	var ratios []float64
	for round := 0; b.Loop(); round++ {
		name, start := fmt.Sprint("step-", round), time.Now()
		folder := sh.checkpoint(0, "", "begin", name)
		wrote := writeSynced(b, folder, shard)
		sh.checkpoint(0, "committed", "commit", name)
		whole := time.Since(start)
		writing, overhead, ratios = append(writing, wrote), append(overhead, whole-wrote), append(ratios, whole.Seconds()/wrote.Seconds())
		rig.Must(b, errors.Join(os.RemoveAll(folder), syncPath(dir)))
	}
	slices.Sort(ratios)
	b.ReportMetric(ratios[len(ratios)/2], "ratio")
	rig.Report(b, "writing", writing)
	rig.Report(b, "begin-and-commit", overhead)
}

func writeSynced(b *testing.B, folder string, shard []byte) time.Duration {
	start := time.Now()
	rig.Must(b, os.MkdirAll(folder, 0o755))
	for i := range 8 {
		path := filepath.Join(folder, fmt.Sprint("shard-", i))
		rig.Must(b, errors.Join(os.WriteFile(path, shard, 0o644), syncPath(path)))
	}
	rig.Must(b, syncPath(folder))
	return time.Since(start)
}

func syncPath(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}

// simulateRunner is a real client with no command. It tells of each grant as it arrives.
func (w world) simulateRunner(ctx context.Context, job *rig.Job, conn fencing.Connection, size int32, granted func(fencing.Grant)) {
	client, err := fencing.NewClient(fencing.Config{Connection: conn, Fence: job.Name, Terms: fencing.Terms{Size: size}})
	rig.Must(w, err)
	go func() {
		for {
			grant, err := client.Claim(ctx)
			if err != nil {
				return
			}
			granted(grant)
			_, _ = client.Watch(ctx, grant.Token)
		}
	}()
}

// BenchmarkGang runs from the verdict on one seat's host until the last seat has the next token.
// Each runner has a pod, a token and a connection of its own, to one of three replicas.
func BenchmarkGang(b *testing.B) {
	for _, size := range []int{1024, fencing.MaxSize} {
		b.Run(fmt.Sprint(size), func(b *testing.B) { benchmarkGang(newWorld(b), b, size) })
	}
}

func benchmarkGang(w world, b *testing.B, size int) {
	w.LeaderFlags = []string{"--log-format", "json"}
	for range 3 {
		w.StartCoordinator()
	}
	const steady = "gke-research-us-central1-a3-highgpu-8g-pool-1-0f3c9a1d-steady"
	for i := range 8 {
		w.simulateHost(fmt.Sprint(steady, i), true)
	}
	job, conn, grants := w.NewJob("llama"), w.Connection(rig.Pod{}), make(chan time.Time, size)
	join := func(index int, host string) (powerOff func()) {
		conn.AuthFile = job.AddPod(fmt.Sprintf("llama-405b-pretraining-long-context-workers-0-%d-x7k2p", index), host).AuthFile
		conn.Coordinators = slices.Concat(conn.Coordinators[1:], conn.Coordinators[:1])
		ctx, powerOff := context.WithCancel(b.Context())
		w.simulateRunner(ctx, job, conn, int32(size), func(fencing.Grant) { grants <- time.Now() })
		return powerOff
	}
	lastGrant := func() (at time.Time) {
		w.await("every seat has its grant", func() bool { return len(grants) == size })
		for range size {
			at = <-grants
		}
		return at
	}
	for index := 1; index < size; index++ {
		join(index, fmt.Sprint(steady, index%8))
	}
	victim := w.simulateHost("victim-0", true)
	powerOff := join(size, "victim-0")
	lastGrant()

	var took []time.Duration
	for round := 0; b.Loop(); round++ {
		next := w.simulateHost(fmt.Sprint("victim-", round+1), true)
		powerOffNext := join(size+round+1, fmt.Sprint("victim-", round+1))
		job.AwaitSpares(1)
		victim.silent.Store(true)
		powerOff()
		last := lastGrant()
		took = append(took, last.Sub(w.AwaitVerdict(fmt.Sprint("victim-", round), "dead", 1).Time))
		victim, powerOff = next, powerOffNext
	}
	rig.Report(b, "token-after-verdict", took)
}
