package stream

import (
	"cmp"
	"context"
	"log/slog"
	"math/rand/v2"
	"net"
	"slices"
	"sync"
	"time"
)

const (
	firstRedial = 100 * time.Millisecond
	lastRedial  = 2 * time.Second
	// quietFor keeps a restart of the observers out of the log.
	quietFor = 30 * time.Second
)

// ClientConfig wires a Client. All but Log is required.
type ClientConfig struct {
	// Seeds are addresses, such as a Service's, at which some observer will name them all.
	Seeds []string
	// Dial returns a connection on which the observer has proved who it is.
	Dial func(ctx context.Context, address string) (net.Conn, error)
	// Token returns the agent's bearer token.
	Token func() (string, error)
	// Interval is how often Beat will be called.
	Interval time.Duration
	Log      *slog.Logger
}

// Client is an agent's end of its streams, one to each observer.
type Client struct {
	cfg  ClientConfig
	acks chan struct{}
	// changed wakes Run.
	changed chan struct{}

	mu     sync.Mutex
	links  map[string]*link
	ticket string
	spread time.Duration
	// failure is the latest failure to reach an observer.
	failure error
}

// link is the stream to one address. conn is nil while it is being dialled.
type link struct {
	conn net.Conn
	news News
}

// NewClient returns a Client, which has no stream until it runs.
func NewClient(cfg ClientConfig) *Client {
	cfg.Log = cmp.Or(cfg.Log, slog.New(slog.DiscardHandler))
	return &Client{cfg: cfg, acks: make(chan struct{}, 1), changed: make(chan struct{}, 1), links: map[string]*link{}}
}

// Beat sends a heartbeat to every observer. The channel delivers when the leader has it.
func (c *Client) Beat() <-chan struct{} {
	select {
	case <-c.acks: // a late one, for the heartbeat before
	default:
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, l := range c.links {
		// This never waits: a stream that goes unanswered is closed long before its buffer could fill.
		if l.conn != nil {
			_, _ = l.conn.Write(beat) // its reader fails too
		}
	}
	return c.acks
}

// Spread is the time over which the API server can take one renewal from every host, as an observer last said.
func (c *Client) Spread() time.Duration {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.spread
}

// Streams counts those that are open.
func (c *Client) Streams() (open int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, l := range c.links {
		if l.conn != nil {
			open++
		}
	}
	return open
}

// Run keeps a stream to each observer until ctx ends.
func (c *Client) Run(ctx context.Context) {
	var streaming sync.WaitGroup
	defer streaming.Wait()
	lonely := loneliness{log: c.cfg.Log}
	for ctx.Err() == nil {
		observers, open := c.named()
		if !open {
			if !c.pause(ctx, lonely.tries) {
				return
			}
			observers = c.askSeed(ctx, c.cfg.Seeds[rand.N(len(c.cfg.Seeds))])
		}
		lonely.note(open, c.lastFailure())
		for _, address := range observers {
			if l := c.addLink(address); l != nil {
				streaming.Go(func() { c.keepStreaming(ctx, address, l, !open) })
			}
		}
		if open || len(observers) > 0 {
			select {
			case <-c.changed:
			case <-ctx.Done():
			}
		}
	}
}

// named returns the observers that any open stream has named, and whether there is such a stream.
func (c *Client) named() (observers []string, open bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, l := range c.links {
		if l.conn != nil {
			observers, open = append(observers, l.news.Observers...), true
		}
	}
	return observers, open
}

func (c *Client) askSeed(ctx context.Context, address string) []string {
	session, err := c.connect(ctx, address)
	if err != nil {
		return nil
	}
	interrupt(session.conn)
	return session.news.Observers
}

// addLink returns nil if there is one already.
func (c *Client) addLink(address string) *link {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.links[address] != nil {
		return nil
	}
	c.links[address] = &link{}
	return c.links[address]
}

// keepStreaming dials an observer for as long as another names it. An agent that has had its turn already is invited, and need not pause.
func (c *Client) keepStreaming(ctx context.Context, address string, l *link, invited bool) {
	defer c.update(func() { delete(c.links, address) })
	for failures := 0; invited || c.pause(ctx, failures); failures++ {
		session, err := c.connect(ctx, address)
		if invited = false; err == nil {
			_, _ = session.conn.Write(beat) // a new observer is waiting to hear of us
			c.update(func() { l.conn, l.news = session.conn, session.news })
			invited = c.follow(ctx, session, l)
			c.update(func() { l.conn = nil })
			failures = 0
		}
		if observers, _ := c.named(); !invited && !slices.Contains(observers, address) {
			return
		}
	}
}

// pause comes before each dial. It grows with the fleet, as an observer that starts is dialled by all of it.
func (c *Client) pause(ctx context.Context, failures int) bool {
	backoff := min(firstRedial<<min(failures, 8), lastRedial)
	select {
	case <-time.After(rand.N(backoff + c.Spread()/2)):
		return true
	case <-ctx.Done():
		return false
	}
}

func (c *Client) update(change func()) {
	c.mu.Lock()
	change()
	c.mu.Unlock()
	nudge(c.changed)
}

func (c *Client) lastFailure() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.failure
}

func nudge(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// loneliness is a spell without any stream.
type loneliness struct {
	log    *slog.Logger
	since  time.Time
	tries  int
	logged bool
}

func (l *loneliness) note(open bool, failure error) {
	switch {
	case open && l.logged:
		l.log.Info("streaming heartbeats again")
		fallthrough
	case open:
		*l = loneliness{log: l.log}
		return
	case l.tries == 0:
		l.since = time.Now()
	case !l.logged && time.Since(l.since) > quietFor:
		l.logged = true
		l.log.Warn("cannot stream heartbeats to any coordinator, so the Lease carries them", "error", failure)
	}
	l.tries++
}
