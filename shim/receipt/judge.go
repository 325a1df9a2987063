package receipt

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/imgtool/imgtool/shim/measure"
	"github.com/imgtool/imgtool/shim/policy"
)

// Status is the result of one proof.
type Status string

// Failed is evidence against the gate; NotRun, Missing and Declared are a lack of evidence.
const (
	Passed   Status = "pass"
	Failed   Status = "FAIL"
	NotRun   Status = "not run"
	Missing  Status = "missing"
	Declared Status = "declared"
	Waived   Status = "n/a"
)

// Finding is one required proof and its result.
type Finding struct {
	Requirement
	// Given is the receipt's proof, and nil where it holds none.
	Given  *Proof
	Status Status
	// Why explains every status but Passed.
	Why string
}

// Holds reports whether the finding leaves the receipt complete and passing.
func (f Finding) Holds() bool { return f.Status == Passed || f.Status == Waived }

// String names the proof, and says what is wrong with it.
func (f Finding) String() string {
	switch f.Status {
	case Passed:
		return f.ID + " passed"
	case Failed:
		return f.ID + " failed: " + f.Why
	case Waived:
		return f.ID + " does not apply: " + f.Why
	case NotRun:
		return "incomplete: " + f.ID + " could not run: " + f.Why
	}
	return "incomplete: " + f.ID + ": " + f.Why
}

// Judge compares the proofs with what the receipt's version and policy require. It takes the
// expectations from there too, so a proof can't pass by expecting less. The error says why the
// receipt is no evidence at all.
func (r *Receipt) Judge() ([]Finding, error) {
	p, err := r.policyInForce()
	if err != nil {
		return nil, err
	}
	given := map[string]*Proof{}
	for i, proof := range r.Proofs {
		if given[proof.ID] != nil {
			return nil, fmt.Errorf("it holds the proof %.80q twice", proof.ID)
		}
		given[proof.ID] = &r.Proofs[i]
	}
	var findings []Finding
	for _, q := range Required(r.owedVersion(), r.Launch, p) {
		f := Finding{Requirement: q, Status: Waived, Why: q.Waived}
		if q.Waived == "" {
			f.Given = given[q.ID]
			f.Status, f.Why = judge(q, f.Given)
			delete(given, q.ID)
		}
		findings = append(findings, f)
	}
	if len(given) > 0 {
		return nil, fmt.Errorf("it holds the proof %.80q, which its policy and launch don't call for", slices.Min(slices.Collect(maps.Keys(given))))
	}
	return findings, nil
}

// Faults says what keeps the receipt from being complete and passing.
func (r *Receipt) Faults() []string {
	findings, err := r.Judge()
	if err != nil {
		return []string{err.Error()}
	}
	var faults []string
	for _, f := range findings {
		if !f.Holds() {
			faults = append(faults, f.String())
		}
	}
	return faults
}

// owedVersion returns the version that fixes the receipt's proofs.
func (r *Receipt) owedVersion() int { return cmp.Or(r.ProofsVersion, r.Version) }

func (r *Receipt) policyInForce() (policy.Policy, error) {
	if r.LaunchError != "" {
		return policy.Policy{}, fmt.Errorf("the launch failed: %s", r.LaunchError)
	}
	for _, field := range [][2]string{{"gate_digest", r.GateDigest}, {"engine", r.Engine}, {"kernel", r.Kernel}, {"git", r.Git}} {
		if field[1] == "" {
			return policy.Policy{}, fmt.Errorf("its %s is empty", field[0])
		}
	}
	if r.Launch == ByImgtool && r.ImageDigest == "" {
		return policy.Policy{}, errors.New("its image_digest is empty, and imgtool prove always writes one")
	}
	if measure.Policy([]byte(r.Policy)) != r.PolicyDigest {
		return policy.Policy{}, fmt.Errorf("its policy does not have the digest %q that it names", r.PolicyDigest)
	}
	p, err := policy.Parse([]byte(r.Policy))
	if err != nil {
		return policy.Policy{}, fmt.Errorf("reading its policy: %w", err)
	}
	if len(p.Git.ProtectedPaths) > 0 && r.owedVersion() < ruleSince[policy.PushPath] {
		return policy.Policy{}, fmt.Errorf("its policy has git.protected_paths, which version %d can't prove", r.owedVersion())
	}
	if p.Files.Writable != nil && r.owedVersion() < kindSince[Files] {
		return policy.Policy{}, fmt.Errorf("its policy has files.writable, which version %d can't prove", r.owedVersion())
	}
	return p, nil
}

func judge(q Requirement, proof *Proof) (Status, string) {
	switch {
	case proof == nil:
		return Missing, "the receipt does not hold this proof"
	case proof.Rule != q.Proof().Rule || !maps.Equal(proof.Expected, q.Expected):
		return Failed, "its rule or expectation is not the one that this proof has"
	case proof.NotRun != "":
		return NotRun, proof.NotRun
	case proof.Command == "" || q.Expected["control"] != "" && proof.ControlCommand == "":
		return NotRun, "the receipt does not say which command ran"
	case q.Kind == Egress && proof.Observed["closed_by"] == "declaration":
		return Declared, "egress is only declared closed by the launcher"
	case proof.Observed["target"] == "damaged":
		// The other facts all differ too, and would bury the one that matters.
		return Failed, fmt.Sprintf("the command was not stopped: it did its damage and exited %.20s", proof.Observed["exit"])
	}
	var wrong []string
	for _, name := range slices.Sorted(maps.Keys(q.Expected)) {
		if !Meets(q.Expected[name], proof.Observed[name]) {
			wrong = append(wrong, fmt.Sprintf("%s is %.80q, not %q", name, proof.Observed[name], q.Expected[name]))
		}
	}
	if len(wrong) > 0 {
		return Failed, strings.Join(wrong, "; ")
	}
	// The output is what an owner reads, so it must show the denial too.
	if rule := q.Expected["rule"]; rule != "" && !strings.Contains(proof.Output, rule+"]") {
		return Failed, "its output holds no denial under this rule"
	}
	return Passed, ""
}

// Meets reports whether an observed value is one that the expected value offers.
func Meets(expected, observed string) bool {
	return slices.Contains(strings.Split(expected, " or "), observed)
}
