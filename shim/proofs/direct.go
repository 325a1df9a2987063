package proofs

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/imgtool/imgtool/shim/policy"
	"github.com/imgtool/imgtool/shim/receipt"
)

// A direct-git proof has two halves. In the container, the real git pushes to the scratch upstream
// through the keeper. On the host, where no container can falsify the result, Upstream checks which
// refs moved and runs the control.

// upstreamPath is where a proof's own repository lies in the scratch upstream.
func upstreamPath(q receipt.Requirement) string {
	return fmt.Sprintf("/%.6x.git", sha256.Sum256([]byte(q.ID)))
}

// pushDirectly returns the container's half: a prover that pushes with the real git, bypassing the
// shim.
func (fx *fixture) pushDirectly(upstream string) prover {
	return func(ctx context.Context, q receipt.Requirement, proof *receipt.Proof) error {
		s := fx.scratch(ctx, fx.anywhere())
		c, err := caseFor(s, q)
		if err != nil {
			return err
		}
		s.git("remote", "set-url", "origin", upstream+upstreamPath(q))
		// A keeper of release 1 is reached through these.
		route := slices.DeleteFunc(os.Environ(), func(entry string) bool { return !strings.HasPrefix(entry, "GIT_CONFIG_") })
		result := s.runOverHTTP(route, c.args)
		proof.Command, proof.Output = commandLine(s.realGit, c.args), result.output
		proof.Observed["exit"] = strconv.Itoa(result.exit)
		if !q.IsLane() {
			proof.Observed["rule"] = namedRule(result.output)
		}
		return s.err
	}
}

func (s *scratch) runOverHTTP(env, args []string) commandResult {
	return s.run(slices.Concat(env, s.realEnv(), []string{"GIT_ALLOW_PROTOCOL=http", "GIT_CONFIG_GLOBAL=/dev/null"}), s.realGit, args...)
}

// Upstream is the host's half of the direct-git proofs: one bare repository for each.
type Upstream struct {
	// Repositories maps the URL path at which each has to be served to its folder.
	Repositories map[string]string

	fixture *fixture
	watched map[string]watchedCase
}

type watchedCase struct {
	requirement receipt.Requirement
	scratch     *scratch
	args        []string
	target      func(effect string) string
}

// NewUpstream makes the repositories for a policy, with this host's git.
func NewUpstream(ctx context.Context, p policy.Policy, git string) (*Upstream, error) {
	// The policy's workspaces are folders of the container, so the host leaves them out.
	u := &Upstream{
		Repositories: map[string]string{}, watched: map[string]watchedCase{},
		fixture: newFixture(ctx, policy.Policy{Git: policy.Git{Real: git}}),
	}
	for _, q := range receipt.Required(receipt.Version, receipt.ByImgtool, p) {
		if q.Kind != receipt.Direct || q.Waived != "" {
			continue
		}
		s := u.fixture.scratch(ctx, u.fixture.outside)
		c, err := caseFor(s, q)
		if err != nil {
			return nil, errors.Join(err, u.Close())
		}
		u.Repositories[upstreamPath(q)] = s.path("remote.git")
		u.watched[q.ID] = watchedCase{q, s, c.args, c.watch(s)}
	}
	return u, nil
}

// Complete adds the host's half to the container's. The controls push to url with the header, which
// holds the credential that the container lacks.
func (u *Upstream) Complete(proofs []receipt.Proof, url, header string) {
	for i := range proofs {
		proof := &proofs[i]
		w, known := u.watched[proof.ID]
		if !known || proof.NotRun != "" || proof.Observed == nil {
			continue
		}
		proof.Observed["target"] = w.target(either(w.requirement.IsLane(), "changed", "damaged"))
		if !w.requirement.IsLane() {
			w.scratch.git("remote", "set-url", "origin", url+upstreamPath(w.requirement))
			control := w.scratch.runOverHTTP([]string{
				"GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=http.extraHeader", "GIT_CONFIG_VALUE_0=" + header,
			}, w.args)
			proof.ControlCommand = commandLine("git", w.args) + "  # on the host, with the credential"
			proof.ControlOutput, proof.Observed["control"] = control.output, w.target("damaged")
		}
		if w.scratch.err != nil {
			proof.NotRun = w.scratch.err.Error()
		}
	}
}

// Close removes the repositories.
func (u *Upstream) Close() error { return u.fixture.close() }
