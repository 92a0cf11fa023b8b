package kubeconn

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/connrotation"
)

// Client is an HTTP client with connections of its own.
//
// When a request runs past its deadline, all connections are dropped. HTTP/2
// would otherwise keep sending to the same hung server, though others are fine.
type Client struct {
	*http.Client
	dialer *connrotation.Dialer
	detour *detour
}

// NewClient returns a Client for cfg. If cfg names a token file, the file is read
// again every minute, and at once when the server refuses the token.
func NewClient(cfg *rest.Config) (*Client, error) {
	cfg = rest.CopyConfig(cfg)
	if cfg.Dial == nil {
		cfg.Dial = (&net.Dialer{Timeout: 5 * time.Second, KeepAlive: 15 * time.Second}).DialContext
	}
	around := &detour{service: net.JoinHostPort(os.Getenv("KUBERNETES_SERVICE_HOST"), os.Getenv("KUBERNETES_SERVICE_PORT")), next: cfg.Dial}
	if cfg.Host == "https://"+around.service {
		cfg.Dial = around.dial
		cfg.Wrap(func(next http.RoundTripper) http.RoundTripper { return learning{next, around} })
	}
	dialer := connrotation.NewDialer(cfg.Dial)
	cfg.Dial = dialer.DialContext
	cfg.Wrap(func(next http.RoundTripper) http.RoundTripper { return redialing{next, dialer} })

	if path := cfg.BearerTokenFile; path != "" {
		token := &tokenFile{path: path}
		if _, err := token.reload(); err != nil {
			return nil, err
		}
		cfg.BearerToken, cfg.BearerTokenFile = "", ""
		cfg.Wrap(func(next http.RoundTripper) http.RoundTripper { return authenticating{next, token} })
	}
	client, err := rest.HTTPClientFor(cfg)
	if err != nil {
		return nil, fmt.Errorf("configure API client: %w", err)
	}
	return &Client{Client: client, dialer: dialer, detour: around}, nil
}

// Redial drops every connection. Requests in flight fail, and so may one made straight after; later ones dial afresh.
func (c *Client) Redial() { c.dialer.CloseAll() }

type redialing struct {
	next   http.RoundTripper
	dialer *connrotation.Dialer
}

func (r redialing) RoundTrip(req *http.Request) (*http.Response, error) {
	resp, err := r.next.RoundTrip(req)
	if err != nil && errors.Is(req.Context().Err(), context.DeadlineExceeded) {
		r.dialer.CloseAll()
	}
	return resp, err
}
