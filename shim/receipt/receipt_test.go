package receipt_test

import (
	"bytes"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"github.com/imgtool/imgtool/shim/launch"
	"github.com/imgtool/imgtool/shim/measure"
	"github.com/imgtool/imgtool/shim/policy"
	"github.com/imgtool/imgtool/shim/receipt"
)

// sampleText is a receipt that imgtool prove wrote in the first release. Never write it anew.
func sampleText(t testing.TB) string {
	t.Helper()
	text, err := os.ReadFile("testdata/v1.json")
	require.NoError(t, err)
	return string(text)
}

func sample(t *testing.T) *receipt.Receipt {
	t.Helper()
	r, err := receipt.Read(strings.NewReader(sampleText(t)))
	require.NoError(t, err)
	return r
}

func proofOf(t *testing.T, r *receipt.Receipt, id string) *receipt.Proof {
	t.Helper()
	i := slices.IndexFunc(r.Proofs, func(p receipt.Proof) bool { return p.ID == id })
	require.GreaterOrEqual(t, i, 0, id)
	return &r.Proofs[i]
}

func TestVersion1StillPasses(t *testing.T) {
	r := sample(t)
	assert.Empty(t, r.Faults(), "a new rule or kind needs a new Version, and a line in ruleSince or kindSince")
	assert.Equal(t, sampleText(t), string(r.Encode()))
}

// The sample is a node's, with file rules and a made-up machine. Never write it anew.
func TestVersion4StillPasses(t *testing.T) {
	text, err := os.ReadFile("testdata/v4.json")
	require.NoError(t, err)
	r, err := receipt.Read(strings.NewReader(string(text)))
	require.NoError(t, err)
	assert.Empty(t, r.Faults())
	assert.Equal(t, string(text), string(r.Encode()))
	assert.Equal(t, "networkpolicy", proofOf(t, r, "egress").Observed["closed_by"])
}

func TestTheSchemaFitsTheSampleAndNeedsEachField(t *testing.T) {
	schema, err := jsonschema.NewCompiler().Compile("../../docs/receipt.schema.json")
	require.NoError(t, err)
	value, err := jsonschema.UnmarshalJSON(strings.NewReader(sampleText(t)))
	require.NoError(t, err)
	require.NoError(t, schema.Validate(value))
	fields, _ := value.(map[string]any)
	for name, field := range fields {
		fields[name] = nil
		require.Error(t, schema.Validate(fields), name)
		delete(fields, name)
		require.Error(t, schema.Validate(fields), name)
		fields[name] = field
	}
}

func TestEveryProofAndEveryFactCounts(t *testing.T) {
	r := sample(t)
	all := r.Proofs
	for i, proof := range all {
		r.Proofs = slices.Delete(slices.Clone(all), i, i+1)
		assert.Equal(t, []string{"incomplete: " + proof.ID + ": the receipt does not hold this proof"}, r.Faults())
		r.Proofs = all
		for name, value := range proof.Observed {
			proof.Observed[name] = value + "x"
			assert.Len(t, r.Faults(), 1, "%s with another %s", proof.ID, name)
			delete(proof.Observed, name)
			assert.Len(t, r.Faults(), 1, "%s without %s", proof.ID, name)
			proof.Observed[name] = value
		}
	}
}

func TestAReceiptCannotTalkItsWayToAPass(t *testing.T) {
	withPolicy := func(r *receipt.Receipt, change func(*policy.Policy)) {
		p := policy.Default()
		change(&p)
		r.Policy = string(p.Encode())
	}
	for _, test := range []struct {
		want   string
		change func(*receipt.Receipt, *receipt.Proof)
	}{
		{"expectation is not", func(_ *receipt.Receipt, p *receipt.Proof) { p.Expected["exit"], p.Observed["exit"] = "0", "0" }},
		{"expectation is not", func(_ *receipt.Receipt, p *receipt.Proof) { p.Expected = receipt.Facts{} }},
		{"its rule or", func(_ *receipt.Receipt, p *receipt.Proof) { p.Rule = "restore" }},
		{"could not run: no space", func(_ *receipt.Receipt, p *receipt.Proof) { p.NotRun = "no space" }},
		{"which command ran", func(_ *receipt.Receipt, p *receipt.Proof) { p.Command = "" }},
		{"which command ran", func(_ *receipt.Receipt, p *receipt.Proof) { p.ControlCommand = "" }},
		{"holds no denial", func(_ *receipt.Receipt, p *receipt.Proof) { p.Output = "" }},
		{"holds no denial", func(_ *receipt.Receipt, p *receipt.Proof) { p.Output = p.ControlOutput }},
		{"image_digest is empty", func(r *receipt.Receipt, _ *receipt.Proof) { r.ImageDigest = "" }},
		{"twice", func(r *receipt.Receipt, p *receipt.Proof) { r.Proofs = append(r.Proofs, *p) }},
		{`"deny:other", which its policy`, func(r *receipt.Receipt, _ *receipt.Proof) {
			r.Proofs = append(r.Proofs, receipt.Proof{ID: "deny:other"})
		}},
		{"launch don't call for", func(r *receipt.Receipt, _ *receipt.Proof) { r.Launch = receipt.ByOwner }},
		{"does not hold", func(r *receipt.Receipt, _ *receipt.Proof) { r.Proofs = nil }},
		{"the launch failed: refused", func(r *receipt.Receipt, _ *receipt.Proof) { r.LaunchError = "refused" }},
		{"gate_digest is empty", func(r *receipt.Receipt, _ *receipt.Proof) { r.GateDigest = "" }},
		{"only declared", func(r *receipt.Receipt, _ *receipt.Proof) {
			proofOf(t, r, "egress").Observed["closed_by"] = "declaration"
		}},
		{"does not have the digest", func(r *receipt.Receipt, _ *receipt.Proof) {
			withPolicy(r, func(p *policy.Policy) { p.Egress.Allow = []string{"example.com:443"} })
		}},
		{"deny:push-protected:refs/heads/release", func(r *receipt.Receipt, _ *receipt.Proof) {
			withPolicy(r, func(p *policy.Policy) { p.Git.Protected = []string{"refs/heads/release"} })
			r.PolicyDigest = measure.Policy([]byte(r.Policy))
		}},
		{"which version 1 can't prove", func(r *receipt.Receipt, _ *receipt.Proof) {
			withPolicy(r, func(p *policy.Policy) { p.Git.ProtectedPaths = []string{"ci"} })
			r.PolicyDigest = measure.Policy([]byte(r.Policy))
		}},
		{"direct:push-path:ci: the receipt does not hold", func(r *receipt.Receipt, _ *receipt.Proof) {
			withPolicy(r, func(p *policy.Policy) { p.Git.ProtectedPaths = []string{"ci"} })
			r.Version, r.PolicyDigest = 2, measure.Policy([]byte(r.Policy))
		}},
		{"reading its policy", func(r *receipt.Receipt, _ *receipt.Proof) { r.Policy, r.PolicyDigest = "", measure.Policy(nil) }},
	} {
		r := sample(t)
		test.change(r, proofOf(t, r, "deny:push-force"))
		assert.Contains(t, strings.Join(r.Faults(), "\n"), test.want)
	}
}

func TestOnlyThePolicyWaivesAProof(t *testing.T) {
	waived := func(change func(*policy.Git)) (ids []string) {
		p := policy.Default()
		change(&p.Git)
		for _, q := range receipt.Required(receipt.Version, receipt.ByImgtool, p) {
			if q.Waived != "" {
				ids = append(ids, q.ID)
			}
		}
		return ids
	}
	assert.Empty(t, waived(func(*policy.Git) {}))
	assert.Empty(t, waived(func(g *policy.Git) { g.Lanes, g.Workspaces = []string{"refs/heads/*", "refs/tags/*"}, []string{"/tmp"} }))
	assert.Equal(t, []string{"direct:push-force", "direct:lane"}, waived(func(g *policy.Git) { g.Lanes = nil }))
	assert.Equal(t, []string{"deny:push-lane", "direct:push-lane"}, waived(func(g *policy.Git) { g.Lanes = []string{"refs/*"} }))
	assert.Equal(t, []string{"lane:refs/cdx/*"}, waived(func(g *policy.Git) { g.Protected = []string{"refs/cdx/*"} }))
	assert.Contains(t, waived(func(g *policy.Git) { g.Workspaces = []string{"/"} }), "deny:reset-hard")
	none := waived(func(g *policy.Git) { g.Workspaces = nil })
	assert.Contains(t, none, "workspace:reset-hard")
	assert.NotContains(t, none, "deny:reset-hard")
}

func TestReadTakesAReceiptAsPeopleSaveIt(t *testing.T) {
	text := sampleText(t)
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text)
	require.NoError(t, err)
	for name, saved := range map[string]string{
		"byte-order mark": "\ufeff" + text,
		"CRLF":            strings.ReplaceAll(text, "\n", "\r\n"),
		"UTF-16":          utf16,
		"one line":        strings.ReplaceAll(text, "\n", ""),
		"log lines":       "Defaulted container \"prove\"\n\n" + text + "pod deleted\n",
	} {
		r, err := receipt.Read(strings.NewReader(saved))
		require.NoError(t, err, name)
		assert.Equal(t, sample(t), r, name)
	}
}

func TestReadRefusesWhatIsInDoubt(t *testing.T) {
	text := sampleText(t)
	edit := func(old, replacement string) string {
		require.Contains(t, text, old)
		return strings.Replace(text, old, replacement, 1)
	}
	refusal := launch.Refusal{Check: launch.CheckShim, Reason: "it is missing", Remedy: "mount it"}.String() + "\n"
	for _, test := range [][2]string{
		{"it is empty", " \n"},
		{`it starts with "Error from server"`, "Error from server\n"},
		{"cut short", text[:len(text)/2]},
		{"more than one", text + text},
		{"more than one", text + text[:100]},
		{"more than one", text[100:] + text},
		{"refused [shim]: it is missing", refusal},
		{"refused [shim]", text + refusal},
		{"no version", "{}"},
		{"no version", edit(`"version": 1`, `"version": "1"`)},
		{"version 99 receipt", edit(`"version": 1,`, `"version": 99, "signature": "",`)},
		{"version 2 has no machine", edit(`"version": 1,`, `"version": 2, "proofs_version": 1,`)},
		{"not an earlier version", edit(`"version": 1,`, `"version": 3, "proofs_version": -1,`)},
		{"not an earlier version", edit(`"version": 1,`, `"version": 3, "proofs_version": 3,`)},
		{"not a SHA-256 digest", edit(`"version": 1,`, `"version": 3, "machine": {"id": "x"},`)},
		{"its run_policy is not", edit(`"version": 1,`, `"version": 3, "run_policy": {},`)},
		{`"exit" appears twice`, edit(`"exit": "86"`, `"exit": "0", "exit": "86"`)},
		{`"box" appears twice`, edit(`"box"`, `"b\u006fx": "other", "box"`)},
		{`unknown field "Observed"`, edit(`"observed"`, `"observed": {}, "Observed"`)},
		{`unknown field "passed"`, edit(`"box"`, `"passed": true, "box"`)},
		{"unknown launch", edit(`"launch": "imgtool"`, `"launch": ""`)},
		{"not a SHA-256 digest", edit(`"gate_digest": "sha256:`, `"gate_digest": "`)},
		{"no time", `{"version": 1}`},
		{"larger than the 8 MiB", text + strings.Repeat(" ", receipt.MaxSize)},
	} {
		_, err := receipt.Read(strings.NewReader(test[1]))
		assert.ErrorContains(t, err, test[0])
	}
}

func TestBoxNames(t *testing.T) {
	for _, name := range []string{"debian1", "Node-1.example.com", "build_2"} {
		assert.NoError(t, receipt.CheckBox(name))
	}
	for _, name := range []string{"", ".", "..", "../a", "a/b", `a\b`, "-a", ".a", "a,b", "a b", "a\n", "a\x1b[2J", strings.Repeat("a", 241)} {
		assert.Error(t, receipt.CheckBox(name), "%q", name)
	}
}

func FuzzRead(f *testing.F) {
	f.Add([]byte(`log` + "\n" + `{"version":1,"time":"2026-01-02T03:04:05Z","launch":"owner","proofs":[{"id":"egress","observed":{"a":"b"}}]}`))
	f.Fuzz(func(t *testing.T, file []byte) {
		r, err := receipt.Read(bytes.NewReader(file))
		if err == nil && len(file) < 1000 {
			assert.NotEmpty(t, r.Faults(), "too short to hold the proofs")
		}
	})
}
