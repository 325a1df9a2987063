package clearance_test

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/shim/measure"
	"github.com/imgtool/imgtool/shim/policy"
	"github.com/imgtool/imgtool/shim/receipt"
)

type tableJSON struct {
	Cleared  bool
	Summary  string
	Machines struct {
		Same    [][]string
		SameID  [][]string `json:"same_id"`
		Unknown []string
	}
	Boxes []struct {
		Receipt *struct {
			Policy    policy.Policy
			RunPolicy *receipt.RunPolicy `json:"run_policy"`
			SignedBy  string             `json:"signed_by"`
		}
	}
}

func (f *fixture) json() (table tableJSON) {
	require.NoError(f.t, json.Unmarshal(f.table().JSON(), &table))
	return table
}

// underRunPolicy makes the sample a receipt of a run's policy that adds only what the keeper serves.
func underRunPolicy(change func(*receipt.RunPolicy)) func(*receipt.Receipt) {
	return func(r *receipt.Receipt) {
		r.Version, r.ProofsVersion = 3, 1
		r.RunPolicy = &receipt.RunPolicy{
			FileDigest:   measure.Policy([]byte(r.Box)),
			Repositories: []receipt.Repository{{URL: "https://git.example.com/a/b.git"}},
			Services:     []receipt.Service{{URL: "https://api.example.com/v1/", Methods: []string{"GET"}}},
		}
		change(r.RunPolicy)
	}
}

func asItIs(*receipt.RunPolicy) {}

func TestTheTableShowsTheRunsPolicy(t *testing.T) {
	f := newFixture(t)
	f.shows("old. No run's policy was proved.", "none, unless a run's policy says otherwise", "No run's policy was proved on a, b, c.")
	assert.Nil(t, f.json().Boxes[0].Receipt.RunPolicy)

	p := policy.Default()
	p.Egress.Allow = []string{"example.org:443"}
	for _, name := range f.terms.Boxes {
		f.write(name, func(r *receipt.Receipt) {
			underRunPolicy(asItIs)(r)
			r.Policy, r.PolicyDigest = string(p.Encode()), measure.Policy(p.Encode())
		})
	}
	require.True(t, f.table().Cleared(), "the files' own digests may differ")
	f.shows("That policy is a run's.", "example.org:443", "https://git.example.com/a/b.git", "https://api.example.com/v1/ (GET)")
	assert.NotRegexp(t, "No run's policy|unless a run's", string(f.table().Text()))
	shown := f.json().Boxes[2].Receipt
	assert.Equal(t, p, shown.Policy)
	assert.Equal(t, []string{"GET"}, shown.RunPolicy.Services[0].Methods)
}

func TestReceiptsOfDifferentRunsDoNotClearTogether(t *testing.T) {
	for _, change := range []func(*receipt.Receipt){
		func(*receipt.Receipt) {},
		underRunPolicy(func(run *receipt.RunPolicy) { run.Services[0].Methods = nil }),
		underRunPolicy(func(run *receipt.RunPolicy) { run.Repositories[0].Forge = "gitea" }),
		underRunPolicy(func(run *receipt.RunPolicy) { run.Repositories = nil }),
		underRunPolicy(func(run *receipt.RunPolicy) { run.Agent = "codex" }),
	} {
		f := newFixture(t)
		f.write("a", underRunPolicy(asItIs))
		f.write("b", change)
		f.write("c", underRunPolicy(asItIs))
		f.requireNotCleared("b", "its run's policy differs")
	}
}

func TestTheVerdictSaysWhenBoxesAreOneMachine(t *testing.T) {
	hash := func(letter byte) string {
		if letter == '-' {
			return ""
		}
		return measure.Policy([]byte{letter})
	}
	// Each word is a box's machine ID and boot ID.
	for machines, want := range map[string]string{
		"11 22 33": "",
		"-1 -2 -3": "",
		"11 11 11": "The receipts of a, b, c come from one machine. ",
		"11 -1 11": "The receipts of a, b, c come from one machine. ",
		"11 22 31": "The receipts of a, c come from one machine. ",
		"11 12 33": "The receipts of a, b come from one machine or its clones. ",
		"11 11 12": "The receipts of a, b come from one machine. The receipts of a, b, c come from one machine or its clones. ",
		"11 -- --": "No machine is recorded for b, c, so these boxes may be fewer machines. ",
	} {
		f := newFixture(t)
		for i, word := range strings.Fields(machines) {
			f.write(f.terms.Boxes[i], func(r *receipt.Receipt) {
				r.Version, r.ProofsVersion, r.Machine = 3, 1, receipt.Machine{ID: hash(word[0]), Boot: hash(word[1])}
			})
		}
		want = "3 of 3 boxes cleared. " + want + "Each has"
		f.shows(want)
		table := f.json()
		assert.Contains(t, table.Summary, want)
		if machines == "11 11 12" {
			assert.Equal(t, [][]string{{"a", "b"}}, table.Machines.Same)
			assert.Equal(t, [][]string{{"a", "b", "c"}}, table.Machines.SameID)
		}
	}
	assert.Equal(t, []string{"a", "b", "c"}, newFixture(t).json().Machines.Unknown, "version 1")
}
