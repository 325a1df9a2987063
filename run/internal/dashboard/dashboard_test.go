package dashboard

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"net/url"
	"runtime"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/internal/history"
	"github.com/imgtool/imgtool/internal/publicip"
	"github.com/imgtool/imgtool/run/internal/api"
	"github.com/imgtool/imgtool/shim/audit"
)

// fixture is a server with a paired page, and its daemon, which counts the calls that reach it.
type fixture struct {
	server  *Server
	token   string
	calls   int
	changed chan struct{}
	records []audit.Record
}

func newFixture(t *testing.T) (f *fixture) {
	f = &fixture{changed: make(chan struct{})}
	f.server = New(f)
	require.NoError(t, json.Unmarshal(f.pair(f.server.keys.newCode()).Body.Bytes(), &f.token))
	return f
}

func (f *fixture) Changed() <-chan struct{} { return f.changed }

func (f *fixture) Overview() api.Overview {
	f.calls++
	return api.Overview{}
}

func (f *fixture) Summary(string) (history.Summary, error) {
	f.calls++
	return history.Summary{}, nil
}

func (f *fixture) Records(_ string, q history.Query) ([]audit.Record, error) {
	f.calls++
	picked := slices.DeleteFunc(slices.Clone(f.records), func(r audit.Record) bool { return !q.Matches(r) })
	return picked[max(0, len(picked)-q.Limit):], nil
}

func (f *fixture) Answer(string, api.Answer) error {
	f.calls++
	return nil
}

func (f *fixture) Stop(context.Context, string, time.Duration) error {
	f.calls++
	return nil
}

// send makes a request as the page does, but for the change. The page stays for a minute.
func (f *fixture) send(route, body string, change func(*http.Request)) *httptest.ResponseRecorder {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	method, path, _ := strings.Cut(route, " ")
	r := httptest.NewRequestWithContext(ctx, method, "http://127.0.0.86:8686"+path, strings.NewReader(body))
	r.RemoteAddr = "127.0.0.1:40000"
	r.Header.Set("Authorization", "Bearer "+f.token)
	if method != http.MethodGet {
		r.Header.Set("Origin", "http://127.0.0.86:8686")
	}
	if change != nil {
		change(r)
	}
	w := httptest.NewRecorder()
	f.server.routes().ServeHTTP(w, r)
	return w
}

func (f *fixture) pair(code string) *httptest.ResponseRecorder {
	return f.send("POST /pair", `"`+code+`"`, nil)
}

func TestGuards(t *testing.T) {
	open := []string{"GET /", "GET /main.js", "GET /health"}
	reads := []string{"GET /api/runs/a/summary", "GET /api/runs/a/records?filter=all"}
	writes := []string{"POST /api/live", "POST /api/runs/a/answers", "POST /api/runs/a/stop"}
	private, posts := slices.Concat(reads, writes), slices.Concat(writes, []string{"POST /pair"})
	all := slices.Concat(open, reads, posts)
	header := func(name, value string) func(*http.Request) {
		return func(r *http.Request) { r.Header.Set(name, value) }
	}
	host := func(name string) func(*http.Request) {
		return func(r *http.Request) { r.Host, r.Header["Origin"] = name, []string{"http://" + name} }
	}
	for name, c := range map[string]struct {
		change  func(*http.Request)
		refused []string
	}{
		"the page":               {},
		"a forwarded name":       {change: host("localhost:8080")},
		"a forwarded address":    {change: host("[::1]:8080")},
		"another machine":        {func(r *http.Request) { r.RemoteAddr = "192.0.2.1:40000" }, all},
		"another host":           {host("example.com:8686"), all},
		"a host like localhost":  {host("localhost.example.com"), all},
		"a host like an address": {host("127.0.0.86.example.com:8686"), all},
		"no host":                {host(""), all},
		"no origin":              {func(r *http.Request) { r.Header.Del("Origin") }, posts},
		"a null origin":          {header("Origin", "null"), posts},
		"another port's origin":  {header("Origin", "http://127.0.0.86:8687"), posts},
		"no token":               {func(r *http.Request) { r.Header.Del("Authorization") }, private},
		"an empty token":         {header("Authorization", "Bearer "), private},
		"a wrong token":          {header("Authorization", "Bearer "+strings.Repeat("A", 26)), private},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				for _, route := range all {
					f := newFixture(t)
					code, body := f.server.keys.newCode(), "{}"
					if route == "POST /pair" {
						body = `"` + code + `"`
					}
					w := f.send(route, body, c.change)
					if slices.Contains(c.refused, route) {
						assert.Contains(t, []int{http.StatusUnauthorized, http.StatusForbidden}, w.Code, route)
						assert.Zero(t, f.calls, route)
						assert.Equal(t, http.StatusOK, f.pair(code).Code, "a refused request spends no code")
					} else {
						assert.Equal(t, http.StatusOK, w.Code, route)
						assert.Equal(t, slices.Contains(private, route), f.calls > 0, route)
					}
				}
			})
		})
	}
}

func TestEveryAnswerRestrictsTheBrowser(t *testing.T) {
	for _, route := range []string{"GET /", "GET /missing", "GET /api/runs/a/summary", "POST /pair"} {
		header := newFixture(t).send(route, "", nil).Header()
		for _, directive := range []string{"default-src 'none';", "script-src 'self';", "style-src 'self';", "frame-ancestors 'none'", "require-trusted-types-for 'script'"} {
			assert.Contains(t, header.Get("Content-Security-Policy"), directive, route)
		}
		assert.Equal(t, "nosniff", header.Get("X-Content-Type-Options"), route)
		assert.Equal(t, "no-store", header.Get("Cache-Control"), route)
		assert.Equal(t, "no-referrer", header.Get("Referrer-Policy"), route)
		assert.Empty(t, header.Get("Set-Cookie"), route)
	}
}

func TestAPairCodeWorksOnceAndBriefly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		code, late := f.server.keys.newCode(), f.server.keys.newCode()
		assert.False(t, f.server.keys.isToken(code))
		assert.Equal(t, http.StatusOK, f.pair(code).Code)
		assert.Contains(t, f.pair(code).Body.String(), "already used")
		for _, wrong := range []string{"", late[1:], f.token} {
			assert.Contains(t, f.pair(wrong).Body.String(), "incomplete")
		}
		assert.Contains(t, f.pair(strings.Repeat("A", 1<<20)).Body.String(), "too large")
		time.Sleep(5*time.Minute + time.Second)
		assert.Contains(t, f.pair(late).Body.String(), "expired")
		assert.True(t, f.server.keys.isToken(f.token))
	})
}

func TestTheStreamIsNeitherSilentNorAFlood(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		assert.InDelta(t, 12, strings.Count(f.send("POST /api/live", "", nil).Body.String(), "\n"), 1)
		close(f.changed)
		assert.InDelta(t, 120, strings.Count(f.send("POST /api/live", "", nil).Body.String(), "\n"), 1)
	})
}

func TestPagesHoldEachHighlightOnce(t *testing.T) {
	f := newFixture(t)
	var want, got []uint64
	for seq := uint64(1); seq <= 500; seq++ {
		record := []audit.Record{
			{Kind: audit.Request, Outcome: audit.Allowed},
			{Kind: audit.Exec, Outcome: audit.Allowed},
			{Kind: audit.Answer, Outcome: audit.Refused},
			{Kind: audit.Push, Outcome: audit.Accepted, Refs: make([]audit.Ref, 20)},
		}[seq%4]
		record.Seq = seq
		if f.records = append(f.records, record); record.Kind != audit.Request {
			want = slices.Insert(want, 0, seq)
		}
	}
	for page, before := (recordPage{Older: true}), uint64(0); page.Older; before = got[len(got)-1] {
		w := f.send(fmt.Sprint("GET /api/runs/a/records?filter=highlights&before=", before), "", nil)
		page = recordPage{}
		require.NoError(t, json.Unmarshal(w.Body.Bytes(), &page))
		assert.LessOrEqual(t, len(page.Records), pageSize)
		for _, record := range page.Records {
			got = append(got, record.Seq)
			assert.Contains(t, [][2]int{{0, 0}, {5, 15}}, [2]int{len(record.Refs), record.MoreRefs})
		}
	}
	assert.Equal(t, want, got)
}

func TestOpenKeepsItsPortAndReportsATakenOne(t *testing.T) {
	s := New(nil)
	link, err := s.Open(0)
	if runtime.GOOS != "linux" && err != nil {
		t.Skip("this system's loopback lacks the dashboard's address")
	}
	require.NoError(t, err)
	parsed, err := url.Parse(link)
	require.NoError(t, err)
	assert.True(t, publicip.IsDashboard(netip.MustParseAddr(parsed.Hostname())), "keepers refuse only that address")
	for _, port := range []uint16{0, s.ports[0]} {
		again, err := s.Open(port)
		require.NoError(t, err)
		assert.Contains(t, again, parsed.Host+"/#pair=")
		assert.NotEqual(t, link, again)
	}
	_, err = New(nil).Open(s.ports[0])
	assert.ErrorContains(t, err, "address already in use")
}
