package policyedit

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"text/template"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func write(t *testing.T, text string) string {
	t.Helper()
	name := filepath.Join(t.TempDir(), "policy.yaml")
	require.NoError(t, os.WriteFile(name, []byte(text), 0o600))
	return name
}

func read(t *testing.T, name string) string {
	t.Helper()
	text, err := os.ReadFile(name)
	require.NoError(t, err)
	return string(text)
}

// check runs an edit on each text, also with a BOM and Windows's line endings.
func check(t *testing.T, edit func(string, string, ...string) error, cases map[string]string) {
	t.Helper()
	windows := func(text string) string { return "\ufeff" + strings.ReplaceAll(text, "\n", "\r\n") }
	for before, after := range cases {
		for _, c := range [][2]string{{before, after}, {windows("#\n" + before), windows("#\n" + after)}} {
			name := write(t, c[0])
			for range 2 {
				assert.NoError(t, edit(name, "n:1"), before)
				assert.Equal(t, c[1], read(t, name))
			}
		}
	}
}

func TestAllowKeepsTheLayout(t *testing.T) {
	check(t, Allow, map[string]string{
		"":                                        "egress:\n  allow:\n    - \"n:1\"\n",
		"version: 1 # é":                          "version: 1 # é\negress:\n  allow:\n    - \"n:1\"\n",
		"egress: # c\nversion: 1\n":               "egress: # c\n  allow:\n    - \"n:1\"\nversion: 1\n",
		"egress: ~\n":                             "egress: {\"allow\": [\"n:1\"]}\n",
		"egress: {}\n":                            "egress: {\"allow\": [\"n:1\"]}\n",
		"egress: {allow: }\n":                     "egress: {allow: [\"n:1\"]}\n",
		"egress:\n  allow: null # c\n":            "egress:\n  allow: [\"n:1\"] # c\n",
		"egress:\n  allow:\n  # - a:1\n":          "egress:\n  allow:\n    - \"n:1\"\n  # - a:1\n",
		"egress:\n  allow:\n  - a:1 # c\n# d\n":   "egress:\n  allow:\n  - a:1 # c\n  - \"n:1\"\n# d\n",
		"egress: {allow: ['a:1']} # c\n":          "egress: {allow: ['a:1', \"n:1\"]} # c\n",
		"egress: {allow: [N.:1]}\n":               "egress: {allow: [N.:1]}\n",
		"egress:\n allow: [\n  a:1, # c\n ]\n":    "egress:\n allow: [\n  a:1, # c\n  \"n:1\",\n ]\n",
		"{\n  \"version\": 1\n}\n":                "{\n  \"egress\": {\"allow\": [\"n:1\"]},\n  \"version\": 1\n}\n",
		"{\"egress\":{\"allow\":[\n \"a:1\"\n]}}": "{\"egress\":{\"allow\":[\n \"a:1\",\n \"n:1\"\n]}}",
	})
}

func TestDisallowKeepsTheLayout(t *testing.T) {
	check(t, Disallow, map[string]string{
		"version: 1\n":                                       "version: 1\n",
		"egress:\n  allow:\n  - n:1\n  - a:1\n":              "egress:\n  allow:\n  - a:1\n",
		"egress:\n  allow:\n  - 'N:1' # c\n":                 "egress:\n  allow:\n  # c\n",
		"egress: {allow: [n:1, a:1, \"n:1\"]}\n":             "egress: {allow: [a:1]}\n",
		"egress: {allow: [n:1]}\n":                           "egress: {allow: []}\n",
		"{\"egress\":{\"allow\":[\n \"a:1\",\n \"n:1\"\n]}}": "{\"egress\":{\"allow\":[\n \"a:1\"\n]}}",
	})
}

func TestTheFileOfInitGetsTheEntryBelowItsExample(t *testing.T) {
	var text strings.Builder
	require.NoError(t, template.Must(template.ParseFiles("../userpolicy/policy.tmpl")).Execute(&text, map[string]string{}))
	const last = "#   allow: [packages.example.com:443]\n"
	check(t, Allow, map[string]string{text.String(): strings.Replace(text.String(), last, last+"egress:\n  allow:\n    - \"n:1\"\n", 1)})
}

func TestANewListKeepsWhatTheImageAllowed(t *testing.T) {
	name := write(t, "egress: {}")
	require.NoError(t, Allow(name, "n:1", "a:1", "localhost:1", "10.0.0.0/8:1"))
	require.NoError(t, Allow(name, "m:1", "b:1"))
	require.Equal(t, `egress: {"allow": ["a:1", "n:1", "m:1"]}`, read(t, name))
	name = write(t, "")
	require.NoError(t, Disallow(name, "a:1", "a:1"))
	require.Equal(t, "egress:\n  allow: []\n", read(t, name))
}

func TestADoubtfulEditChangesNothing(t *testing.T) {
	for _, text := range []string{"egres: {}", "egress: [", "egress: {allow: &a []}\nlaunch: {allow_sockets: *a}", "version: 1\n...\n",
		"repositories: [{url: 'https://n:1/app.git'}]"} {
		name := write(t, text)
		require.ErrorContains(t, Allow(name, "n:1"), `add "n:1" to its egress.allow by hand`, text)
		require.Equal(t, text, read(t, name))
	}
	require.ErrorContains(t, Disallow(write(t, "egress: {allow: ['*.n:1']}"), "a.n:1"), "wider entry")
}

func TestEditsAtOnceKeepEachOtherTheModeAndALink(t *testing.T) {
	name, link := write(t, ""), filepath.Join(t.TempDir(), "link")
	require.NoError(t, os.Symlink(name, link))
	require.NoError(t, os.Chmod(name, 0o400|0o200|0o040))
	var all sync.WaitGroup
	for i := range 12 {
		all.Go(func() { assert.NoError(t, Allow([]string{name, link}[i%2], fmt.Sprint("n:", i+1))) })
	}
	all.Wait()
	require.Equal(t, 12, strings.Count(read(t, name), "n:"))
	info, err := os.Stat(name)
	require.NoError(t, err)
	require.EqualValues(t, 0o640, info.Mode())
}
