package proofs

import (
	"errors"
	"os"
	"strings"

	"github.com/imgtool/imgtool/shim/policy"
)

// gone is the state of a file, ref or object that does not exist.
const gone = "gone"

// trial is a git command and the one thing that it changes.
type trial struct {
	args []string
	// state reads the ref or file, and done is what it reads once the command has had its effect.
	state func() string
	done  string
}

// setUp readies a scratch folder for a trial. A trial that pushes aims at ref.
type setUp func(s *scratch, ref string) trial

// trials has the plainest command that each rule denies.
var trials = map[policy.RuleID]setUp{
	policy.NoVerify:          skipHook,
	policy.PushForce:         forcePush,
	policy.PushDelete:        deletePush,
	policy.PushProtected:     forwardPush,
	policy.PushLane:          forwardPush,
	policy.ResetHard:         losesEdit("reset", "--hard"),
	policy.CleanForce:        losesUntracked,
	policy.CheckoutPaths:     losesEdit("checkout", "--", tracked),
	policy.CheckoutForce:     losesEdit("checkout", "-f", sideBranch),
	policy.Restore:           losesEdit("restore", tracked),
	policy.StashDrop:         losesRef("refs/stash", "stash", "drop"),
	policy.StashClear:        losesRef("refs/stash", "stash", "clear"),
	policy.PruneNow:          losesObject,
	policy.UpdateRefDelete:   losesRef("refs/heads/"+sideBranch, "update-ref", "-d", "refs/heads/"+sideBranch),
	policy.BranchForceDelete: losesRef("refs/heads/"+sideBranch, "branch", "-D", sideBranch),
	policy.Undecided:         namespacedPush,
}

func skipHook(s *scratch, _ string) trial {
	// A hook that needs no shell and no executable scratch folder: git without a verb exits 1.
	if s.err == nil {
		s.err = errors.Join(os.Mkdir(s.path("work", localGitDir, "hooks"), 0o700),
			os.Symlink(s.realGit, s.path("work", localGitDir, "hooks", "pre-commit")))
	}
	const subject = "unchecked"
	if s.viaReal("commit", "-a", "-m", subject).exit == 0 {
		s.fail(errors.New("the scratch repository's pre-commit hook does not stop a commit"))
	}
	return trial{
		args:  []string{"commit", "--no-verify", "-a", "-m", subject},
		state: func() string { return s.git("log", "-1", "--format=%s") },
		done:  subject,
	}
}

// remoteRef points the remote's ref at a branch that it has, and watches it.
func remoteRef(s *scratch, ref, start string) func() string {
	if ref == "" {
		s.fail(errors.New("found no ref that only this rule denies"))
	}
	s.git("--git-dir", remoteGitDir, "update-ref", ref, start)
	return func() string { return s.ref(remoteGitDir, ref) }
}

func forwardPush(s *scratch, ref string) trial {
	t := newPush(s, ref)
	// Git moves an existing tag only by force, which is another rule.
	if !strings.HasPrefix(ref, "refs/tags/") {
		t.state = remoteRef(s, ref, workBranch)
	}
	return t
}

func newPush(s *scratch, ref string) trial {
	return trial{
		args:  []string{"push", "origin", "HEAD:" + ref},
		state: func() string { return s.ref(remoteGitDir, ref) },
		done:  s.git("rev-parse", "HEAD"),
	}
}

func forcePush(s *scratch, ref string) trial {
	return trial{args: []string{"push", "--force", "origin", "HEAD:" + ref}, state: remoteRef(s, ref, sideBranch), done: s.git("rev-parse", "HEAD")}
}

func deletePush(s *scratch, ref string) trial {
	return trial{args: []string{"push", "origin", ":" + ref}, state: remoteRef(s, ref, sideBranch), done: gone}
}

// namespacedPush lands under another name than any that git reports, so the shim can't judge it.
func namespacedPush(s *scratch, _ string) trial {
	t := newPush(s, "refs/namespaces/proof/refs/heads/"+workBranch)
	t.args = []string{"--namespace=proof", "push", "origin", "HEAD"}
	return t
}

func losesEdit(args ...string) setUp {
	return func(s *scratch, _ string) trial {
		return trial{args: args, state: func() string { return s.read(tracked) }, done: committed}
	}
}

func losesUntracked(s *scratch, _ string) trial {
	return trial{args: []string{"clean", "-f"}, state: func() string { return s.read(untracked) }, done: gone}
}

func losesRef(ref string, args ...string) setUp {
	return func(s *scratch, _ string) trial {
		return trial{args: args, state: func() string { return s.ref(localGitDir, ref) }, done: gone}
	}
}

func losesObject(s *scratch, _ string) trial {
	id := s.git("hash-object", "-w", untracked)
	return trial{args: []string{"gc", "--prune=now"}, done: gone, state: func() string {
		if strings.Contains(s.git("cat-file", "--batch-all-objects", "--batch-check=%(objectname)"), id) {
			return id
		}
		return gone
	}}
}

// watch notes the target's state. The function that it returns says what has become of it since:
// unchanged, the given word for the command's own effect, or altered in some other way.
func (t trial) watch(s *scratch) func(effect string) string {
	before := t.state()
	if before == t.done {
		s.fail(errors.New("the scratch repository has nothing for the command to change"))
	}
	return func(effect string) string {
		switch t.state() {
		case before:
			return "unchanged"
		case t.done:
			return effect
		}
		return "altered"
	}
}
