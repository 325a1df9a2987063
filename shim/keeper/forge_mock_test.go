package keeper

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"

	"github.com/imgtool/imgtool/shim/keeper/internal/pkt"
)

const forgeToken = "made-up-forge-token"

// laneUpstream is the key in forgeMock.answers of the commit that git shows for wip/x.
const laneUpstream = "wip/x"

// forgeOperation is what a forge's published description says of one call.
type forgeOperation struct {
	Query, Required []string
	Body, Answer    map[string]string
}

// forgeMock is a forge's API. It fails the test on any request, and on any answer of its own, that
// the description in testdata does not allow.
type forgeMock struct {
	// listings counts the requests for upstream's refs.
	listings atomic.Int32
	*forgeAgent
	url string

	mu sync.Mutex
	// answers holds JSON, text or an http.HandlerFunc for each method and path below the repository.
	answers map[string]any
	// writes holds the method, path and body of each request but a GET.
	writes []string
}

// startForgeMock serves the repository at path, whose API is at root followed by id.
func startForgeMock(t *testing.T, forge, path, root, id string, answers map[string]any) *forgeMock {
	t.Helper()
	t.Parallel()
	var description map[string]forgeOperation
	data, err := os.ReadFile("testdata/" + forge + "-api.yaml")
	require.NoError(t, err)
	require.NoError(t, yaml.Unmarshal(data, &description))
	m := &forgeMock{answers: answers}
	mux := http.NewServeMux()
	mux.HandleFunc("/", func(_ http.ResponseWriter, r *http.Request) {
		t.Errorf("%s %s is not in the description", r.Method, r.URL)
	})
	mux.HandleFunc(path+"/info/refs", func(w http.ResponseWriter, _ *http.Request) {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.listings.Add(1)
		w.Header().Set("Content-Type", "application/x-git-upload-pack-advertisement")
		if id, pushed := m.answers[laneUpstream].(string); pushed {
			fmt.Fprint(w, pkt.Line(id+" refs/heads/wip/x\x00ofs-delta"))
		}
		fmt.Fprint(w, pkt.Flush)
	})
	for pattern, operation := range description {
		mux.HandleFunc(strings.Replace(pattern, " ", " "+root, 1), func(w http.ResponseWriter, r *http.Request) {
			m.serve(w, r, r.Method+" "+strings.TrimPrefix(r.URL.EscapedPath(), root+id), operation)
		})
	}
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	m.url = server.URL + path
	agent := startForgeAgent(t, m.url, forgeToken, "forge: "+forge+", api: "+server.URL+root)
	m.mu.Lock()
	m.forgeAgent = agent
	m.mu.Unlock()
	m.git(m.dir, "init", "-qb", "wip/x")
	m.git(m.dir, "remote", "add", "upstream", m.url+".git")
	return m
}

func (m *forgeMock) serve(w http.ResponseWriter, r *http.Request, call string, described forgeOperation) {
	m.mu.Lock()
	defer m.mu.Unlock()
	assert.Equal(m.t, "Bearer "+forgeToken, r.Header.Get("Authorization"))
	log, _ := os.ReadFile(m.config.Audit)
	assert.Contains(m.t, string(log), r.Method+" "+r.RequestURI+`"`, "the call comes before its record")
	for name := range r.URL.Query() {
		assert.Contains(m.t, described.Query, name, call)
	}
	if r.Method != http.MethodGet {
		body, _ := io.ReadAll(r.Body)
		m.writes = append(m.writes, call+" "+string(body))
		assert.Equal(m.t, "application/json", r.Header.Get("Content-Type"))
		m.conform(call, string(body), described.Body)
		for _, name := range described.Required {
			assert.Contains(m.t, string(body), `"`+name+`":`, call)
		}
	}
	switch answer := m.answers[call].(type) {
	case http.HandlerFunc:
		answer(w, r)
	case string:
		if described.Answer != nil {
			m.conform(call, answer, described.Answer)
		}
		if page := r.URL.Query().Get("page"); page != "" && page != "1" {
			answer = regexp.MustCompile(`(?s)\[.*\]`).ReplaceAllString(answer, "[]")
		}
		_, _ = io.WriteString(w, answer)
	default:
		m.t.Errorf("unexpected call %s", call)
	}
}

// conform checks that each value in a JSON text has a described name and type.
func (m *forgeMock) conform(call, text string, types map[string]string) {
	var walk func(path string, value any)
	walk = func(path string, value any) {
		switch value := value.(type) {
		case nil:
		case map[string]any:
			for name, member := range value {
				walk(path+"."+name, member)
			}
		case []any:
			for _, item := range value {
				walk(path+".N", item)
			}
		default:
			kind := strings.NewReplacer("float64", "number", "bool", "boolean").Replace(fmt.Sprintf("%T", value))
			assert.Equal(m.t, types[path[1:]], kind, "%s: %s", call, path)
		}
	}
	var value any
	assert.NoError(m.t, json.Unmarshal([]byte(text), &value), call)
	walk("", value)
}

func (m *forgeMock) set(call string, answer any) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.answers[call] = answer
}

// takeWrites returns the writes since it was last called.
func (m *forgeMock) takeWrites() (writes []string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	writes, m.writes = m.writes, nil
	return writes
}

func forgeStatus(status int, body string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { http.Error(w, body, status) }
}
