package testgitea

import (
	"bytes"
	"crypto/rand"
	"encoding/json"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// client uses no proxy.
var client = &http.Client{Transport: &http.Transport{}}

// API calls a path below /api/v1 as Owner and requires success. It sends in and decodes the answer
// into out, unless they are nil.
func (s *Server) API(t testing.TB, method, path string, in, out any) {
	t.Helper()
	var body bytes.Buffer
	if in != nil {
		require.NoError(t, json.NewEncoder(&body).Encode(in))
	}
	request, err := http.NewRequestWithContext(t.Context(), method, s.URL+"/api/v1"+path, &body)
	require.NoError(t, err)
	request.SetBasicAuth(Owner, password)
	request.Header.Set("Content-Type", "application/json")
	response, err := client.Do(request)
	require.NoError(t, err)
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	require.Less(t, response.StatusCode, 300, "%s %s: %s", method, path, answer)
	if out != nil {
		require.NoError(t, json.Unmarshal(answer, out))
	}
}

// Create makes a private repository with one commit on main, and returns its name: OWNER/NAME. Its
// clone URL is URL/OWNER/NAME.git.
func (s *Server) Create(t testing.TB) string {
	t.Helper()
	name := "app-" + strings.ToLower(rand.Text()[:8])
	s.API(t, http.MethodPost, "/user/repos", map[string]any{
		"name": name, "private": true, "auto_init": true, "readme": "Default", "default_branch": "main",
	}, nil)
	return Owner + "/" + name
}

// Token returns a new access token of Owner's, with scopes such as write:repository.
func (s *Server) Token(t testing.TB, scopes ...string) string {
	t.Helper()
	var token struct{ SHA1 string }
	s.API(t, http.MethodPost, "/users/"+Owner+"/tokens",
		map[string]any{"name": rand.Text(), "scopes": scopes}, &token)
	return token.SHA1
}
