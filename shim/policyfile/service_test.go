package policyfile_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/shim/policyfile"
)

func TestMistakesInAService(t *testing.T) {
	const good = `url: "https://api.example.com/v1/", credential: {env: KEY}`
	for entry, want := range map[string]string{
		good + ", methods: [get, Post]":                          "",
		good + ", methods: [TRACE]":                              "list methods from",
		good + ", methods: []":                                   "no request would pass",
		good + ", methods: ":                                     "no request would pass",
		good + `, header: "x-api-key: s3cret"`:                   "header's name alone",
		good + `, placeholder: "KEY=s3cret"`:                     "variable's name alone",
		`url: "https://api.example.com"`:                         "needs a credential",
		`url: api.example.com/v1, credential: {env: KEY}`:        "https or http URL",
		`url: "https://api.example.com/?key=s3cret"`:             "with no query",
		`url: "https://s3cret@api.example.com"`:                  "take the user and password out",
		`url: "https://api.example.com/v1/*"`:                    "no wildcard",
		`url: "https://api.example.com/v1/%2e%2e/"`:              "without ., ..",
		`url: "https://api.example.com:99999/"`:                  "port from 1 to 65535",
		`url: "https://a.example.com", credential: {ssh_key: k}`: "ssh_key needs an ssh URL",
	} {
		name := filepath.Join(t.TempDir(), "policy.yaml")
		require.NoError(t, os.WriteFile(name, []byte("services:\n  - {"+entry+"}\n"), 0o600))
		_, err := policyfile.Load(name)
		if want == "" {
			require.NoError(t, err)
			continue
		}
		require.ErrorContains(t, err, want, entry)
		require.ErrorContains(t, err, "policy.yaml:2")
		require.NotContains(t, err.Error(), "s3cret")
	}
}
