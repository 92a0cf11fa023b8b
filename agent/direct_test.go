package agent

import (
	"context"
	"errors"
	"net"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gpufence/gpufence/lease"
	"github.com/gpufence/gpufence/lease/stream"
)

// peakRate has so many agents go unanswered from the same moment, and returns the most renewals in any second, and the fewest by any agent.
func peakRate(agents int, spread time.Duration, summoned bool) (peak, fewest int) {
	const seconds = 100
	var perSecond [seconds]int
	fewest = seconds
	for range agents {
		s := &streamer{Agent: &Agent{cfg: Config{Interval: time.Second}}}
		s.summoned.Store(summoned)
		own := 0
		for second := range seconds {
			if s.mustRenew(time.Unix(int64(second), 0), spread) {
				own++
				perSecond[second]++
				peak = max(peak, perSecond[second])
			}
		}
		fewest = min(fewest, own)
	}
	return peak, fewest
}

func TestALargeFleetTakesTurnsAndOthersRenewAtEveryHeartbeat(t *testing.T) {
	// The mean is 500 a second, so 700 is nine deviations away.
	if peak, fewest := peakRate(10_000, 20*time.Second, false); peak > 700 || fewest < 3 {
		t.Errorf("in a large fleet: up to %d renewals a second, and one agent made only %d", peak, fewest)
	}
	if _, fewest := peakRate(100, time.Second/4, false); fewest != 100 {
		t.Errorf("in a small fleet, an agent made only %d", fewest)
	}
	if _, fewest := peakRate(1, 32*time.Second, true); fewest != 100 {
		t.Errorf("a summoned agent made only %d", fewest)
	}
}

func TestAWatchIsSoonBackAfterABlipAndBacksOffInAnOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var tries atomic.Int32
		var down atomic.Bool
		cut := make(chan struct{})
		watch := func(ctx context.Context, _ lease.Key, _ time.Duration, changed func(lease.Record)) error {
			if tries.Add(1); !down.Load() {
				changed(lease.Record{Owner: "gpu-1"})
				select {
				case <-cut:
				case <-ctx.Done():
				}
			}
			return errors.New("connection refused")
		}
		unused := stream.ClientConfig{
			Dial:  func(context.Context, string) (net.Conn, error) { return nil, errors.ErrUnsupported },
			Token: func() (string, error) { return "", errors.ErrUnsupported },
		}
		a, err := New(&lease.Memory{}, Config{
			Host: "gpu-1", Namespace: "hosts", Interval: 2 * time.Second, Duration: 6 * time.Second, Direct: &Direct{Watch: watch, Stream: unused},
		})
		if err != nil {
			t.Fatal(err)
		}
		go a.streamer.keepWatching(t.Context())
		fail := func(length time.Duration) {
			synctest.Wait()
			down.Store(true)
			cut <- struct{}{}
			time.Sleep(length)
			down.Store(false)
		}
		for range 50 {
			fail(2 * time.Second)
			if time.Sleep(751 * time.Millisecond); !a.streamer.watching.Load() {
				t.Fatal("a summons could have gone unanswered")
			}
		}
		tries.Store(0)
		if fail(time.Hour); tries.Load() > 5000 {
			t.Fatalf("an hour's outage drew %d tries", tries.Load())
		}
	})
}
