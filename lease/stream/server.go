package stream

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// ErrRefused from Authenticate means that the caller is no agent. Any other error may pass.
var ErrRefused = errors.New("refused")

// maxOfOneHost leaves room for the streams of an agent that died without closing them.
const maxOfOneHost = 4

// ServerConfig wires a Server. Every field is required.
type ServerConfig struct {
	// Authenticate returns the host whose agent made a request. It is not asked while a ticket is good.
	Authenticate func(*http.Request) (host string, err error)
	// Key seals tickets. All observers must have the same, and keep it secret.
	Key func() []byte
	// Heartbeat takes one, and reports whether the leader has it now. It must not block.
	Heartbeat func(host string) (acknowledge bool)
	// Patience is the silence after which a stream is closed.
	Patience time.Duration
}

// Server is an observer's end of the streams.
type Server struct {
	cfg  ServerConfig
	news atomic.Pointer[bulletin]

	mu      sync.Mutex
	streams map[string][]net.Conn // nil once the Server has stopped
	count   int
}

type bulletin struct {
	News
	line []byte
}

// NewServer returns a Server whose streams last no longer than ctx.
func NewServer(ctx context.Context, cfg ServerConfig) *Server {
	s := &Server{cfg: cfg, streams: map[string][]net.Conn{}}
	s.Announce(News{})
	context.AfterFunc(ctx, s.closeAll)
	return s
}

// Announce has news sent to each agent after its next heartbeat, unless it is no news.
func (s *Server) Announce(news News) {
	if known := s.news.Load(); known == nil || !known.equal(news) {
		line, _ := json.Marshal(news) // it holds nothing that can fail
		s.news.Store(&bulletin{News: news, line: append(line, '\n')})
	}
}

// Streams counts those that are open.
func (s *Server) Streams() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.count
}

func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.Header.Get("Upgrade") != protocol || r.ProtoMajor != 1 {
		http.Error(w, "this takes an HTTP/1.1 upgrade to "+protocol, http.StatusUpgradeRequired)
		return
	}
	key := s.cfg.Key()
	t, good := openTicket(r.Header.Get(ticketHeader), key, time.Now())
	if !good {
		host, err := s.cfg.Authenticate(r)
		if errors.Is(err, ErrRefused) {
			http.Error(w, err.Error(), http.StatusUnauthorized)
			return
		} else if err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		t = newTicket(host, time.Now())
	}
	conn, _, err := http.NewResponseController(w).Hijack()
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	// Returning frees the request's buffers and its deep stack, which would double the cost of a stream.
	go s.listen(conn, t, fmt.Appendf(nil, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: %s\r\n%s: %s\r\n\r\n", protocol, ticketHeader, t.seal(key)))
}

func (s *Server) listen(conn net.Conn, t ticket, greeting []byte) {
	defer conn.Close()
	if !s.admit(t.host, conn) {
		return
	}
	defer s.forget(t.host, conn)
	told := s.news.Load()
	reply := append(greeting, told.line...) //nolint:gocritic // the greeting is ours to extend
	var beats [16]byte
	for unanswered := 0; ; unanswered++ {
		now := time.Now()
		if conn.SetDeadline(now.Add(s.cfg.Patience)) != nil {
			return
		}
		if now.After(t.expires) {
			_, _ = conn.Write(slices.Concat(reply, again))
			return
		}
		if reply != nil {
			if _, err := conn.Write(reply); err != nil {
				return
			}
			unanswered = 0
		}
		// Heartbeats that arrive together were held up, and count as one.
		if _, err := conn.Read(beats[:]); err != nil {
			return
		}
		if reply = nil; s.cfg.Heartbeat(t.host) {
			reply = ack
		} else if unanswered+1 >= idleBeats {
			reply = stillHere
		}
		if news := s.news.Load(); news != told {
			told, reply = news, append(reply[:len(reply):len(reply)], news.line...)
		}
	}
}

func (s *Server) admit(host string, conn net.Conn) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.streams == nil {
		return false
	}
	if open := s.streams[host]; len(open) >= maxOfOneHost {
		interrupt(open[len(open)-maxOfOneHost])
	}
	s.streams[host] = append(s.streams[host], conn)
	s.count++
	return true
}

func (s *Server) forget(host string, conn net.Conn) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.count--
	if open := slices.DeleteFunc(s.streams[host], func(other net.Conn) bool { return other == conn }); len(open) > 0 {
		s.streams[host] = open
	} else {
		delete(s.streams, host)
	}
}

func (s *Server) closeAll() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, open := range s.streams {
		for _, conn := range open {
			interrupt(conn)
		}
	}
	s.streams = nil
}

// interrupt closes a connection without TLS's farewell, which can block.
func interrupt(conn net.Conn) {
	if secured, ok := conn.(*tls.Conn); ok {
		conn = secured.NetConn()
	}
	_ = conn.Close()
}
