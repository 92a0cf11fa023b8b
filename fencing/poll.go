package fencing

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"strings"
	"time"
)

const (
	// pollWait is short because a poll's deadline is how a dead replica is noticed.
	pollWait   = 2 * time.Second
	firstRetry = 25 * time.Millisecond
	lastRetry  = 500 * time.Millisecond
	// quietFor keeps an ordinary handover out of a job's log.
	quietFor = 8 * time.Second
)

// poll repeats a call until done accepts the reply, the call is refused for good, or ctx ends.
func (c *Client) poll(ctx context.Context, verb Verb, request Request, done func(Reply) bool) (Reply, error) {
	request.Runner = c.runner
	if verb != VerbCheck {
		request.WaitMillis = pollWait.Milliseconds()
	}
	var trouble trouble
	var waitingFor string
	for {
		if c.cfg.Progress != nil {
			request.Progress = c.cfg.Progress().clipped()
		}
		if err := request.Validate(verb); err != nil {
			return Reply{}, fmt.Errorf("%s: %w", verb, err)
		}
		start := time.Now()
		reply, err := c.transport.call(ctx, verb, request)
		switch {
		case err == nil:
			c.noteAnswer(&trouble)
			if done(reply) {
				return reply, nil
			}
			if reply.State == StateWaiting && reply.Message != waitingFor {
				waitingFor = reply.Message
				c.cfg.Log.Info(waitingLine(waitingFor))
			}
		case ctx.Err() != nil:
			return Reply{}, fmt.Errorf("%s: %w", verb, errors.Join(ctx.Err(), trouble.last))
		case verb != VerbWatch && c.hopeless(err, trouble):
			return Reply{}, fmt.Errorf("%s: %w", verb, err)
		default:
			c.noteFailure(&trouble, err)
		}
		select {
		case <-ctx.Done():
		case <-time.After(trouble.delay(time.Since(start))):
		}
	}
}

// waitingLine says "waiting" once, though some of the coordinators' messages begin with it too.
func waitingLine(message string) string {
	if strings.HasPrefix(message, "waiting ") {
		return message
	}
	return "waiting: " + message
}

// trouble is a run of failed calls.
type trouble struct {
	since  time.Time
	last   error
	pause  time.Duration
	logged bool
}

// delay is how long to pause after a call that took so long. It is random, so that a gang's calls drift apart.
func (t trouble) delay(took time.Duration) time.Duration {
	if refusal, ok := errors.AsType[*APIError](t.last); ok && refusal.retryAfter > 0 {
		return refusal.retryAfter + rand.N(refusal.retryAfter/2)
	}
	// A call that was held has waited already, and a claim lapses if it is not renewed promptly.
	pause := cmp.Or(t.pause, firstRetry)
	return pause/2 + rand.N(pause/2) - took
}

func (c *Client) noteFailure(t *trouble, err error) {
	c.mu.Lock()
	c.cutOff = true
	c.mu.Unlock()
	if t.last == nil {
		t.since = time.Now()
	}
	t.last, t.pause = err, min(max(2*t.pause, firstRetry), lastRetry)
	if !t.logged && time.Since(t.since) > quietFor {
		t.logged = true
		c.cfg.Log.Warn("no answer from the coordinators; still trying", "error", err)
	}
}

func (c *Client) noteAnswer(t *trouble) {
	if t.logged {
		c.cfg.Log.Info("the coordinators answer again")
	}
	*t = trouble{}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.accepted, c.cutOff = true, false
}

// hopeless reports whether to stop calling. A refused token gets a second try, in
// case it was rotated under us; one that has worked before is never given up on.
func (c *Client) hopeless(err error, t trouble) bool {
	refusal, ok := errors.AsType[*APIError](err)
	if !ok {
		return false
	}
	before, _ := errors.AsType[*APIError](t.last)
	refusedTwice := before != nil && before.Status == http.StatusUnauthorized && refusal.Status == http.StatusUnauthorized
	c.mu.Lock()
	defer c.mu.Unlock()
	return refusal.permanent() || refusedTwice && !c.accepted
}
