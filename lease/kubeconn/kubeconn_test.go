package kubeconn

import (
	"context"
	"encoding/pem"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"k8s.io/client-go/rest"
)

func serve(t *testing.T, handler http.HandlerFunc) *rest.Config {
	server := httptest.NewUnstartedServer(handler)
	server.EnableHTTP2 = true
	server.StartTLS()
	t.Cleanup(server.Close)
	ca := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	return &rest.Config{Host: server.URL, TLSClientConfig: rest.TLSClientConfig{CAData: ca}}
}

func post(ctx context.Context, client *Client, url string) (int, error) {
	req, _ := http.NewRequestWithContext(ctx, http.MethodPost, url, strings.NewReader("body"))
	resp, err := client.Do(req)
	if err != nil {
		return 0, err
	}
	return resp.StatusCode, resp.Body.Close()
}

func writeToken(t *testing.T, path, token string) {
	if err := os.WriteFile(path, []byte(token+"\n"), 0o600); err != nil {
		t.Fatal(err)
	}
}

func TestAnExplicitTargetComesWhole(t *testing.T) {
	ca := serve(t, nil).CAData
	for want, target := range map[string]Target{
		"":                {Server: "https://api", Token: "t", CA: ca},
		"all together":    {Server: "https://api", Token: "t"},
		"or not at all":   {Token: "t"},
		"https://":        {Server: "http://api", Token: "t", CA: ca},
		"no PEM":          {Server: "https://api", Token: "t", CA: []byte("x")},
		"not both":        {Server: "https://api", Token: "t", CA: ca, Kubeconfig: "k"},
		"load kubeconfig": {Kubeconfig: filepath.Join(t.TempDir(), "missing")},
	} {
		if _, err := target.RESTConfig(); (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestARefusedTokenIsRetriedOnceIfItIsMounted(t *testing.T) {
	for name, test := range map[string]struct {
		refusal, status int
		static          bool
		rotatesTo       string
		want            []string
	}{
		"rotated after 401": {401, 200, false, "new", []string{"old body", "new body"}},
		"rotated after 403": {403, 200, false, "new", []string{"old body", "new body"}},
		"still refused":     {401, 401, false, "bad", []string{"old body", "bad body"}},
		"another error":     {500, 500, false, "new", []string{"old body"}},
		"static":            {401, 401, true, "new", []string{"old body"}},
	} {
		t.Run(name, func(t *testing.T) {
			var mu sync.Mutex
			var got []string
			cfg := serve(t, func(w http.ResponseWriter, r *http.Request) {
				mu.Lock()
				defer mu.Unlock()
				token := strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")
				body, _ := io.ReadAll(r.Body)
				if got = append(got, token+" "+string(body)); token != "new" {
					w.WriteHeader(test.refusal)
				}
			})
			path := filepath.Join(t.TempDir(), "token")
			writeToken(t, path, "old")
			if cfg.BearerToken = "old"; !test.static {
				cfg.BearerTokenFile = path
			}
			client, err := NewClient(cfg)
			if err != nil {
				t.Fatal(err)
			}
			writeToken(t, path, test.rotatesTo)
			status, err := post(t.Context(), client, cfg.Host)
			mu.Lock()
			defer mu.Unlock()
			if diff := cmp.Diff(test.want, got); diff != "" || status != test.status {
				t.Fatalf("status %d, error %v, requests:\n%s", status, err, diff)
			}
		})
	}
}

func TestAMountedTokenIsReadAgainPeriodically(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		file := &tokenFile{path: filepath.Join(t.TempDir(), "token")}
		expect := func(want string) {
			t.Helper()
			if got := file.current(); got != want {
				t.Fatalf("got %q, want %q", got, want)
			}
		}
		writeToken(t, file.path, "old")
		expect("old")
		writeToken(t, file.path, "new")
		expect("old")
		time.Sleep(tokenMaxAge)
		expect("new")
		writeToken(t, file.path, "")
		time.Sleep(tokenMaxAge)
		expect("new")
	})
}

func TestATimeoutDropsTheConnection(t *testing.T) {
	peers := make(chan string, 2)
	cfg := serve(t, func(_ http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/hang" {
			<-r.Context().Done()
			return
		}
		peers <- r.RemoteAddr
	})
	client, _ := NewClient(cfg)
	for range 2 {
		_, err := post(t.Context(), client, cfg.Host)
		// The pool hands out a closed connection until the goroutine that reads it has noticed.
		for deadline := time.Now().Add(time.Minute); errors.Is(err, net.ErrClosed) && time.Now().Before(deadline); {
			_, err = post(t.Context(), client, cfg.Host)
		}
		if err != nil {
			t.Fatal(err)
		}
		ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
		_, _ = post(ctx, client, cfg.Host+"/hang")
		cancel()
	}
	if first, second := <-peers, <-peers; first == second {
		t.Fatal("the hung connection was used again")
	}
}
