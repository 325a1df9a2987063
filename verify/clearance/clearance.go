// Package clearance reads a folder of receipts and tells an owner whether every box is cleared:
// as a table for a terminal, a plan or a program, and as one page.
package clearance

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/imgtool/imgtool/shim/measure"
	"github.com/imgtool/imgtool/shim/receipt"
)

// clockSkew is how far a box's clock may be ahead of the reader's.
const clockSkew = 5 * time.Minute

// Terms are what the owner asks of the receipts.
type Terms struct {
	Boxes  []string
	Now    time.Time
	MaxAge time.Duration
	// AcceptDeclaredEgress accepts a launcher's claim that egress is closed, with no proof.
	AcceptDeclaredEgress bool
	// SameImage asks that all boxes proved one image, and Images, unless empty, that it is one of
	// these digests.
	SameImage bool
	Images    []string
	// Keys, unless empty, is a folder with BOX.pub for each box. A receipt then counts only if
	// that key signed it.
	Keys string
}

// Table says for every box whether it is cleared, and why not.
type Table struct {
	terms Terms
	boxes []*box
	// unlisted are the boxes that have a file in the folder and that the terms leave out.
	unlisted []string
	// keysBeside says that the keys lie in the folder of receipts.
	keysBeside bool
}

type box struct {
	name string
	// receipt and findings are nil where the box has no receipt that counts.
	receipt  *receipt.Receipt
	findings []receipt.Finding
	problems []string
	// signedBy is the ID of the key whose signature was checked.
	signedBy string
}

// Assess reads DIR/BOX.json for each box. A missing or faulty receipt is a finding; the error is
// for terms or a folder that allow no verdict.
func Assess(dir string, terms Terms) (*Table, error) {
	if err := terms.check(); err != nil {
		return nil, err
	}
	files, err := os.ReadDir(dir)
	if err != nil {
		return nil, fmt.Errorf("reading the folder of receipts: %w", err)
	}
	t := &Table{terms: terms}
	var keys *keyring
	if terms.Keys != "" {
		if keys, err = readKeyring(terms.Keys); err != nil {
			return nil, err
		}
		t.keysBeside = keys.isIn(dir)
	}
	for _, file := range files {
		if name, found := strings.CutSuffix(file.Name(), ".json"); found && receipt.CheckBox(name) == nil && !slices.Contains(terms.Boxes, name) {
			t.unlisted = append(t.unlisted, name)
		}
	}
	for _, name := range terms.Boxes {
		b := &box{name: name}
		if err := b.read(filepath.Join(dir, name+".json"), keys); err != nil {
			b.addProblem("%v", err)
		} else {
			b.checkTerms(terms)
		}
		t.boxes = append(t.boxes, b)
	}
	t.requireSame("gate", func(r *receipt.Receipt) string { return r.GateDigest })
	t.requireSame("policy", func(r *receipt.Receipt) string { return r.PolicyDigest })
	t.requireSame("run's policy", runPolicyDigest)
	if terms.SameImage && len(terms.Images) == 0 {
		t.requireSame("image", func(r *receipt.Receipt) string { return r.ImageDigest })
	}
	return t, nil
}

// Cleared reports whether every box has a complete, passing receipt that meets the terms.
func (t *Table) Cleared() bool {
	return !slices.ContainsFunc(t.boxes, func(b *box) bool { return len(b.problems) > 0 })
}

func (terms Terms) check() error {
	if len(terms.Boxes) == 0 {
		return errors.New("no box is named; list every box that has to be cleared, as in --boxes debian1,debian2")
	}
	for i, name := range terms.Boxes {
		if err := receipt.CheckBox(name); err != nil {
			return err
		}
		if slices.Contains(terms.Boxes[:i], name) {
			return fmt.Errorf("the box %s is named twice; is another one missing?", name)
		}
	}
	if terms.MaxAge <= 0 {
		return errors.New("the maximum age has to be more than zero, such as 12h or 7d")
	}
	return nil
}

func (b *box) addProblem(format string, args ...any) {
	b.problems = append(b.problems, fmt.Sprintf(format, args...))
}

func (b *box) read(path string, keys *keyring) error {
	r, err := readReceipt(path)
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("no receipt: there is no %s; run imgtool prove on that box", path)
	}
	if err == nil && r.Box != b.name {
		err = fmt.Errorf("it is the receipt of the box %.80q", r.Box)
	}
	if err == nil && keys != nil {
		b.signedBy, err = keys.verify(r, path)
	}
	if err == nil {
		b.findings, err = r.Judge()
	}
	if err != nil {
		return fmt.Errorf("%s does not count: %w", filepath.Base(path), err)
	}
	b.receipt = r
	return nil
}

func readReceipt(path string) (*receipt.Receipt, error) {
	file, err := openRegular(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return receipt.Read(file)
}

func openRegular(path string) (*os.File, error) {
	if err := requireRegular(path); err != nil {
		return nil, err
	}
	return os.Open(path)
}

// requireRegular refuses a named pipe, which Open would wait on for ever.
func requireRegular(path string) error {
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return errors.New("it is not a regular file")
	}
	return nil
}

// checkProofs adds one problem for each cause, with all the proofs that it affects.
func (b *box) checkProofs(acceptDeclaredEgress bool) {
	type cause struct {
		status receipt.Status
		why    string
	}
	var causes []cause
	ids := map[cause][]string{}
	for _, f := range b.findings {
		if f.Holds() || f.Status == receipt.Declared && acceptDeclaredEgress {
			continue
		}
		c := cause{f.Status, f.Why}
		if ids[c] == nil {
			causes = append(causes, c)
		}
		ids[c] = append(ids[c], f.ID)
	}
	for _, c := range causes {
		switch list := strings.Join(ids[c], ", "); c.status {
		case receipt.Missing:
			b.addProblem("incomplete: proofs are missing: %s", list)
		case receipt.NotRun:
			b.addProblem("incomplete: %s could not run: %s", list, c.why)
		case receipt.Declared:
			b.addProblem("incomplete: %s; check its network policy, then pass --accept-declared-egress", c.why)
		default:
			b.addProblem("%s failed: %s", list, c.why)
		}
	}
}

func (b *box) checkTerms(terms Terms) {
	b.checkProofs(terms.AcceptDeclaredEgress)
	r := b.receipt
	switch {
	case r.Time.After(terms.Now.Add(clockSkew)):
		b.addProblem("the receipt is dated %s, in the future; check both clocks and prove again", formatTime(r.Time))
	case r.Time.Before(terms.Now.Add(-terms.MaxAge)):
		b.addProblem("the receipt is too old: it dates from %s, and --max-age is %s; prove again", formatTime(r.Time), formatAge(terms.MaxAge))
	}
	switch {
	case terms.SameImage && r.ImageDigest == "":
		b.addProblem("the receipt names no image; give deny-gate-proofs --image")
	case len(terms.Images) > 0 && !slices.Contains(terms.Images, r.ImageDigest):
		b.addProblem("it proved the image %s, not %s", r.ImageDigest, strings.Join(terms.Images, " or "))
	}
}

// requireSame adds a problem to every box outside the one largest group that shares a digest. Where
// no group is largest, nothing says which is right, so every box gets one.
func (t *Table) requireSame(what string, digestOf func(*receipt.Receipt) string) {
	groups := map[string][]*box{}
	var digests []string
	for _, b := range t.boxes {
		if b.receipt == nil || digestOf(b.receipt) == "" {
			continue
		}
		digest := digestOf(b.receipt)
		if groups[digest] == nil {
			digests = append(digests, digest)
		}
		groups[digest] = append(groups[digest], b)
	}
	slices.SortStableFunc(digests, func(a, b string) int { return len(groups[b]) - len(groups[a]) })
	for _, digest := range digests {
		i := slices.IndexFunc(digests, func(other string) bool { return other != digest })
		if i < 0 || len(groups[digest]) > len(groups[digests[i]]) {
			continue
		}
		for _, b := range groups[digest] {
			b.addProblem("its %s differs: %s here, %s on %s", what, short(digest), short(digests[i]), groups[digests[i]][0].name)
		}
	}
}

// runPolicyDigest stands for what a run's policy has the keeper serve. It leaves out the file's own
// digest, since each box may keep its credentials in another place.
func runPolicyDigest(r *receipt.Receipt) string {
	if r.RunPolicy == nil {
		return "none"
	}
	served := *r.RunPolicy
	served.FileDigest = ""
	return measure.Policy(fmt.Appendf(nil, "%q", served))
}

func formatTime(t time.Time) string { return t.UTC().Format("2006-01-02 15:04 UTC") }
