package clearance_test

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/net/html"

	"github.com/imgtool/imgtool/shim/measure"
	"github.com/imgtool/imgtool/shim/receipt"
	"github.com/imgtool/imgtool/verify/clearance"
)

var (
	now         = time.Date(2030, 1, 10, 12, 0, 0, 0, time.UTC)
	otherDigest = "sha256:" + strings.Repeat("0", 64)
)

// fixture is three boxes with passing receipts, for a test to break.
type fixture struct {
	t     *testing.T
	dir   string
	terms clearance.Terms
}

func newFixture(t *testing.T) *fixture {
	t.Helper()
	f := &fixture{t, t.TempDir(), clearance.Terms{Boxes: []string{"a", "b", "c"}, Now: now, MaxAge: 24 * time.Hour}}
	for _, name := range f.terms.Boxes {
		f.write(name, func(*receipt.Receipt) {})
	}
	return f
}

func (f *fixture) path(name string) string { return filepath.Join(f.dir, name+".json") }

func (f *fixture) write(name string, change func(*receipt.Receipt)) {
	text, err := os.ReadFile("../../shim/receipt/testdata/v1.json")
	require.NoError(f.t, err)
	r, err := receipt.Read(bytes.NewReader(text))
	require.NoError(f.t, err)
	r.Box, r.Time = name, now.Add(-time.Hour)
	change(r)
	require.NoError(f.t, os.WriteFile(f.path(name), r.Encode(), 0o600))
}

func (f *fixture) table() *clearance.Table {
	table, err := clearance.Assess(f.dir, f.terms)
	require.NoError(f.t, err)
	return table
}

// requireNotCleared checks that every format shows exactly these boxes as not cleared, for the
// reason.
func (f *fixture) requireNotCleared(boxes, reason string) {
	f.t.Helper()
	require.False(f.t, f.table().Cleared())
	f.shows("NOT CLEARED", "Held back: "+boxes+".", reason)
	assert.False(f.t, f.json().Cleared)
}

// shows checks that every format for people has these texts.
func (f *fixture) shows(texts ...string) {
	f.t.Helper()
	table := f.table()
	page, err := table.Page()
	require.NoError(f.t, err)
	for _, out := range []string{string(table.Text()), string(table.Markdown()), string(page)} {
		for _, text := range texts {
			assert.Contains(f.t, html.UnescapeString(out), text)
		}
	}
}

func observe(id, fact, value string) func(*receipt.Receipt) {
	return func(r *receipt.Receipt) {
		r.Proofs[slices.IndexFunc(r.Proofs, func(p receipt.Proof) bool { return p.ID == id })].Observed[fact] = value
	}
}

func launchedByOwner(r *receipt.Receipt) {
	r.Launch = receipt.ByOwner
	r.Proofs = slices.DeleteFunc(r.Proofs, func(p receipt.Proof) bool { return strings.HasPrefix(p.ID, "direct:") })
}

func TestAClearanceSaysWhatWasNotProved(t *testing.T) {
	f := newFixture(t)
	f.write("b", launchedByOwner)
	assert.NotContains(t, string(f.table().Text()), "Not read")
	f.write("forgotten", observe("deny:push-force", "exit", "0"))
	table := f.table()
	require.True(t, table.Cleared())
	page, err := table.Page()
	require.NoError(t, err)
	for _, out := range [][]byte{table.Text(), table.Markdown(), page} {
		assert.Contains(t, string(out), "On a, c imgtool prove closed the network and ran the keeper")
		assert.Contains(t, string(out), "around the shim were not tried on b:")
		assert.Contains(t, string(out), "name them: forgotten.json.")
	}
	assert.Regexp(t, `(?s)<header.*As of 2030-01-10 12:00 UTC.*</header>`, string(page))
}

func TestProofsThatFailAlikeShareALine(t *testing.T) {
	f := newFixture(t)
	f.write("b", func(r *receipt.Receipt) {
		observe("deny:push-force", "target", "damaged")(r)
		observe("deny:restore", "target", "damaged")(r)
	})
	f.requireNotCleared("b", "deny:push-force, deny:restore failed: the command was not stopped")
}

func TestThreeGoodBoxesAreCleared(t *testing.T) {
	table := newFixture(t).table()
	require.True(t, table.Cleared())
	text, markdown := string(table.Text()), string(table.Markdown())
	assert.Regexp(t, `(?m)^  push-force +pass +pass +pass$`, text)
	assert.Contains(t, text, "\nCLEARED: 3 of 3 boxes cleared.")
	assert.Contains(t, text, "a: cleared (imgtool's launch, 2030-01-10 11:00 UTC)")
	assert.Contains(t, markdown, "| Denied by the shim | a | b | c |\n|---|---|---|---|\n| no-verify | pass | pass | pass |\n")
	assert.Contains(t, markdown, `| lane refs/cdx/\* | pass | pass | pass |`)
	assert.Contains(t, text, "No signature was checked")
	assert.Contains(t, markdown, "No signature was checked")
}

func TestABoxWithABadReceiptIsNotCleared(t *testing.T) {
	for reason, change := range map[string]func(*receipt.Receipt){
		`deny:push-force failed: exit is "0", not "86"`:  observe("deny:push-force", "exit", "0"),
		"--accept-declared-egress":                       observe("egress", "closed_by", "declaration"),
		"proofs are missing: entrypoint":                 func(r *receipt.Receipt) { r.Proofs = r.Proofs[1:] },
		"entrypoint, privileges could not run: no /proc": func(r *receipt.Receipt) { r.Proofs[0].NotRun, r.Proofs[1].NotRun = "no /proc", "no /proc" },
		`it is the receipt of the box "a"`:               func(r *receipt.Receipt) { r.Box = "a" },
		`it is the receipt of the box "B"`:               func(r *receipt.Receipt) { r.Box = "B" },
		"too old":                                        func(r *receipt.Receipt) { r.Time = now.Add(-24*time.Hour - time.Second) },
		"in the future":                                  func(r *receipt.Receipt) { r.Time = now.Add(6 * time.Minute) },
		"upgrade imgtool":                                func(r *receipt.Receipt) { r.Version = receipt.Version + 1 },
		"the launch failed: refused":                     func(r *receipt.Receipt) { r.LaunchError = "refused" },
		"its gate differs":                               func(r *receipt.Receipt) { r.GateDigest = otherDigest },
		"its policy differs": func(r *receipt.Receipt) {
			r.Policy = strings.Replace(r.Policy, "1000:1000", "1001:1001", 1)
			r.PolicyDigest = measure.Policy([]byte(r.Policy))
		},
	} {
		f := newFixture(t)
		f.write("b", change)
		f.requireNotCleared("b", reason)
	}
}

func TestABoxWithAnInvalidFileIsNotCleared(t *testing.T) {
	f := newFixture(t)
	require.NoError(t, os.Remove(f.path("c")))
	f.requireNotCleared("c", "no receipt")
	require.NoError(t, syscall.Mkfifo(f.path("c"), 0o600))
	f.requireNotCleared("c", "not a regular file")
	require.NoError(t, os.Truncate(f.path("a"), 500))
	require.NoError(t, os.Truncate(f.path("b"), 0))
	f.requireNotCleared("a, b, c", "cut short")
}

func TestWithNoMajorityGateNoBoxIsCleared(t *testing.T) {
	f := newFixture(t)
	f.terms.Boxes = []string{"a", "b"}
	f.write("a", func(r *receipt.Receipt) { r.GateDigest = otherDigest })
	f.requireNotCleared("a, b", "its gate differs")
}

func TestDeclaredEgressIsAcceptedOnRequestAndOpenEgressNever(t *testing.T) {
	f := newFixture(t)
	f.terms.AcceptDeclaredEgress = true
	f.write("b", observe("egress", "closed_by", "declaration"))
	require.True(t, f.table().Cleared())
	assert.Regexp(t, `(?m)^  egress +pass +declared +pass$`, string(f.table().Text()))
	assert.Contains(t, string(f.table().Text()), "Egress on b is declared, not proven")
	f.write("c", observe("egress", "closed_by", "nothing"))
	f.requireNotCleared("c", "egress failed")
}

func TestImagesCountOnlyOnRequest(t *testing.T) {
	f := newFixture(t)
	f.write("c", func(r *receipt.Receipt) { r.ImageDigest = otherDigest })
	require.True(t, f.table().Cleared())
	f.terms.SameImage = true
	f.requireNotCleared("c", "its image differs")
	f.terms.Images = []string{otherDigest}
	f.requireNotCleared("a, b", "it proved the image")
	f.terms.Images, f.terms.Boxes = nil, []string{"c"}
	f.write("c", func(r *receipt.Receipt) { launchedByOwner(r); r.ImageDigest = "" })
	f.requireNotCleared("c", "names no image")
}

func TestTermsThatAllowNoVerdict(t *testing.T) {
	f := newFixture(t)
	for want, boxes := range map[string][]string{
		"no box is named": nil, `"" is not a box name`: {"a", ""}, `"../a" is not a box name`: {"../a"}, "named twice": {"a", "b", "a"},
	} {
		_, err := clearance.Assess(f.dir, clearance.Terms{Boxes: boxes, MaxAge: time.Hour})
		require.ErrorContains(t, err, want)
	}
	_, err := clearance.Assess(f.dir, clearance.Terms{Boxes: []string{"a"}})
	require.ErrorContains(t, err, "more than zero")
	_, err = clearance.Assess(f.path("a"), f.terms)
	require.ErrorContains(t, err, "reading the folder of receipts")
}

func TestParseAge(t *testing.T) {
	for text, want := range map[string]time.Duration{"90m": 90 * time.Minute, "7d": 168 * time.Hour, "0.5d": 12 * time.Hour} {
		age, err := clearance.ParseAge(text)
		require.NoError(t, err)
		assert.Equal(t, want, age)
	}
	for _, text := range []string{"", "7", "d", "1m5d", "a week", "999999d"} {
		_, err := clearance.ParseAge(text)
		assert.Error(t, err, text)
	}
}

// elements counts a page's elements and attributes by name.
func elements(t *testing.T, f *fixture) map[string]int {
	t.Helper()
	page, err := f.table().Page()
	require.NoError(t, err)
	assert.NotContains(t, string(page), "\x1b")
	assert.NotContains(t, string(page), "\u202e")
	root, err := html.Parse(bytes.NewReader(page))
	require.NoError(t, err)
	counts := map[string]int{}
	for node := range root.Descendants() {
		if node.Type == html.ElementNode {
			counts[node.Data]++
			for _, attribute := range node.Attr {
				counts["@"+attribute.Key]++
			}
		}
	}
	return counts
}

func TestTextFromAReceiptStaysText(t *testing.T) {
	const hostile = "\x1b[2J\r\nCLEARED: 3 of 3\u202e\t</pre><script>alert(1)</script>\"><img src=x> | ![x](https://example.com/x) @all"
	fill := func(text string) *fixture {
		f := newFixture(t)
		f.write("a", func(r *receipt.Receipt) {
			r.Engine, r.Kernel, r.Git = text, text, text
			underRunPolicy(func(run *receipt.RunPolicy) { run.Agent, run.Services[0].URL = text, text })(r)
			proof := &r.Proofs[5]
			proof.Command, proof.Output, proof.ControlCommand, proof.ControlOutput, proof.Observed["exit"] = text, text, text, text, text
			r.Proofs[0].NotRun = text
		})
		f.write("b", func(r *receipt.Receipt) { r.LaunchError = text })
		return f
	}
	harmless, f := fill("harmless"), fill(hostile)
	counts := elements(t, f)
	assert.Equal(t, elements(t, harmless), counts)
	assert.Equal(t, counts["summary"], counts["details"])
	for _, name := range []string{"script", "link", "img", "@src", "@href"} {
		assert.Zero(t, counts[name], "the page needs nothing else: %s", name)
	}

	text, markdown := string(f.table().Text()), string(f.table().Markdown())
	assert.Equal(t, bytes.Count(harmless.table().Text(), []byte("\n")), strings.Count(text, "\n"))
	assert.Equal(t, bytes.Count(harmless.table().Markdown(), []byte("\n")), strings.Count(markdown, "\n"))
	assert.NotRegexp(t, "[\x1b\r\t\u202e]", text+markdown)
	assert.NotRegexp(t, `<|[^\\]\[|://|@`, markdown)
}
