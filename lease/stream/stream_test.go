package stream

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

const interval = 20 * time.Millisecond

// cluster is some observers that share a key, and count their reviews of tokens together.
type cluster struct {
	t       *testing.T
	reviews atomic.Int32
}

type observer struct {
	*Server
	address string
	leading atomic.Bool
	heard   atomic.Int32
	stop    func()
}

func (c *cluster) start(key string) *observer {
	ctx, cancel := context.WithCancel(c.t.Context())
	o := &observer{}
	o.Server = NewServer(ctx, ServerConfig{
		Key: func() []byte { return []byte(key) }, Patience: time.Minute,
		Authenticate: func(r *http.Request) (string, error) {
			c.reviews.Add(1)
			if host, ok := strings.CutPrefix(r.Header.Get("Authorization"), "Bearer token of "); ok {
				return host, nil
			}
			return "", fmt.Errorf("%w: who are you?", ErrRefused)
		},
		Heartbeat: func(host string) bool {
			if host == "gpu-1" {
				o.heard.Add(1)
			}
			return o.leading.Load()
		},
	})
	server := httptest.NewServer(o.Server)
	o.address, o.stop = server.Listener.Addr().String(), func() { server.Close(); cancel() }
	c.t.Cleanup(o.stop)
	return o
}

func introduce(observers ...*observer) {
	news := News{SpreadMillis: 4}
	for _, o := range observers {
		news.Observers = append(news.Observers, o.address)
	}
	for _, o := range observers {
		o.Announce(news)
	}
}

// agent beats until the test ends. The address "service" leads to whichever observer is behind it.
type agent struct {
	*Client
	behind atomic.Pointer[observer]
	acks   atomic.Int32
}

func (c *cluster) connect(token string, first *observer) *agent {
	a := &agent{}
	a.behind.Store(first)
	a.Client = NewClient(ClientConfig{
		// Its patience is long, so that a slow machine breaks no stream.
		Seeds: []string{"service"}, Interval: time.Minute, Log: slog.New(slog.DiscardHandler), Token: func() (string, error) { return token, nil },
		Dial: func(ctx context.Context, address string) (net.Conn, error) {
			if address == "service" {
				address = a.behind.Load().address
			}
			return new(net.Dialer).DialContext(ctx, "tcp", address)
		},
	})
	var running sync.WaitGroup
	c.t.Cleanup(running.Wait)
	running.Go(func() { a.Run(c.t.Context()) })
	running.Go(func() {
		for ; c.t.Context().Err() == nil; time.Sleep(interval) {
			select {
			case <-a.Beat():
				a.acks.Add(1)
			case <-time.After(interval):
			}
		}
	})
	return a
}

func (c *cluster) await(what string, holds func() bool) {
	c.t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			c.t.Fatal("gave up waiting until " + what)
		}
	}
}

func TestEveryObserverHearsAndOnlyTheLeaderAcknowledges(t *testing.T) {
	c := &cluster{t: t}
	a, b := c.start("key"), c.start("key")
	introduce(a, b)
	agent := c.connect("token of gpu-1", a)
	c.await("both hear", func() bool { return min(a.heard.Load(), b.heard.Load()) > 2*idleBeats })
	if agent.acks.Load() != 0 || agent.Spread() != 4*time.Millisecond || agent.Streams() != 2 {
		t.Fatalf("%d acknowledgements on %d streams, and a spread of %v", agent.acks.Load(), agent.Streams(), agent.Spread())
	}
	b.leading.Store(true)
	c.await("the leader acknowledges", func() bool { return agent.acks.Load() > 2 })
}

func TestOneReviewOutlastsEveryObserver(t *testing.T) {
	c := &cluster{t: t}
	a := c.start("key")
	introduce(a)
	agent := c.connect("token of gpu-1", a)
	c.await("the first hears", func() bool { return a.heard.Load() > 0 })

	b := c.start("key")
	introduce(a, b)
	c.await("a newcomer hears", func() bool { return b.heard.Load() > 0 })
	a.stop()
	b.stop()
	next := c.start("key")
	introduce(next)
	agent.behind.Store(next)
	c.await("their successor hears", func() bool { return next.heard.Load() > 0 })
	c.await("the old ones are forgotten", func() bool {
		agent.mu.Lock()
		defer agent.mu.Unlock()
		return len(agent.links) == 1 && a.Streams() == 0
	})
	if c.reviews.Load() != 1 {
		t.Fatalf("%d reviews", c.reviews.Load())
	}

	rekeyed := c.start("another key")
	introduce(next, rekeyed)
	c.await("one with a new key hears, after a review", func() bool { return rekeyed.heard.Load() > 0 && c.reviews.Load() == 2 })
}

func TestAStrangerIsToldWhyItIsRefused(t *testing.T) {
	c := &cluster{t: t}
	o := c.start("key")
	introduce(o)
	stranger := c.connect("nonsense", o)
	c.await("it is refused", func() bool {
		return strings.Contains(fmt.Sprint(stranger.lastFailure()), "401 Unauthorized: refused: who are you?")
	})
	if o.Streams() != 0 {
		t.Fatal("it has a stream")
	}
}

func TestAHostHasFewStreams(t *testing.T) {
	c := &cluster{t: t}
	o := c.start("key")
	client := NewClient(ClientConfig{
		Token: func() (string, error) { return "token of gpu-1", nil },
		Dial: func(ctx context.Context, address string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "tcp", address)
		},
	})
	for range 3 * maxOfOneHost {
		s, err := client.connect(t.Context(), o.address)
		if err != nil {
			t.Fatal(err)
		}
		defer s.conn.Close()
	}
	c.await("the older ones are closed", func() bool { return o.Streams() == maxOfOneHost })
}

func TestATicketIsGoodOnlyAsItWasSealed(t *testing.T) {
	now, key := time.Now(), []byte("key")
	sealed := newTicket("gpu-1", now).seal(key)
	if opened, good := openTicket(sealed, key, now.Add(ticketLife/2)); !good || opened.host != "gpu-1" {
		t.Fatalf("got %+v", opened)
	}
	var errs []error
	refuse := func(what, sealed string, key []byte, now time.Time) {
		if _, good := openTicket(sealed, key, now); good {
			errs = append(errs, errors.New(what))
		}
	}
	refuse("another host", strings.Replace(sealed, "gpu-1", "gpu-2", 1), key, now)
	refuse("a longer life", strings.Replace(sealed, " ", " 1", 1), key, now)
	refuse("another key", sealed, []byte("other"), now)
	refuse("too late", sealed, key, now.Add(2*ticketLife))
	refuse("none", "", key, now)
	if len(errs) > 0 {
		t.Fatalf("accepted: %v", errs)
	}
}

func TestAStreamWhoseTicketExpiresIsDialledAgainAtOnce(t *testing.T) {
	c := &cluster{t: t}
	o := c.start("key")
	// The seed names this other door to the observer, where the first stream finds its ticket expired.
	var calls atomic.Int32
	front := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if calls.Add(1) > 1 {
			o.ServeHTTP(w, r)
			return
		}
		conn, _, err := http.NewResponseController(w).Hijack()
		if err != nil {
			t.Error(err)
			return
		}
		expired := ticket{host: "gpu-1"}
		o.listen(conn, expired, []byte("HTTP/1.1 101 Switching Protocols\r\n\r\n"))
	}))
	t.Cleanup(front.Close)
	// With the longest spread there is, 29 pauses in 30 outlast the test.
	o.Announce(News{Observers: []string{front.Listener.Addr().String()}, SpreadMillis: time.Hour.Milliseconds()})

	c.connect("token of gpu-1", o)
	c.await("the agent is heard", func() bool { return o.heard.Load() > 0 })
	if calls.Load() != 2 {
		t.Fatalf("it was heard after %d calls", calls.Load())
	}
}
