package checkout_test

import (
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/ci/upstream"
	"github.com/imgtool/imgtool/internal/checkout"
)

// The agent has had worktrees/task as its workspace, and tries to have the next run share more.
func TestFindBelievesOnlyARecordThatTheAgentCouldNotWrite(t *testing.T) {
	for name, c := range map[string]struct{ forge, gitDir string }{
		"untouched":          {"", "app/.git"},
		"a relative link":    {"echo gitdir: ../../app/.git/worktrees/task >.git", "app/.git"},
		"another's record":   {"echo gitdir: $ROOT/other/.git/worktrees/spare >.git", "worktrees/task/.git"},
		"a link to another":  {"ln -sf $ROOT/spare/.git .git", "worktrees/task/.git"},
		"another's git dir":  {"echo gitdir: $ROOT/other/.git >.git", "worktrees/task/.git"},
		"a pipe":             {"rm .git; mkfifo .git", "worktrees/task/.git"},
		"itself as a record": {"mkdir $ROOT/{objects,refs}; touch $ROOT/HEAD; echo gitdir: $PWD >.git; echo $PWD/.git >gitdir", "worktrees/task/.git"},
		"a sibling mount":    {"mkdir ../data; echo gitdir: ../data >.git; echo $PWD/.git >../data/gitdir", "worktrees/task/.git"},
	} {
		t.Run(name, func(t *testing.T) {
			root, err := filepath.EvalSymlinks(t.TempDir())
			require.NoError(t, err)
			cmd := exec.Command("bash", "-ec", `for r in app other; do git init -q $r; git -C $r commit -q --allow-empty -m one; done
				git -C app worktree add -q ../worktrees/task; git -C other worktree add -q ../spare; cd worktrees/task; mkdir src
				`+c.forge)
			cmd.Dir, cmd.Env = root, append(upstream.Env(), "ROOT="+root)
			out, err := cmd.CombinedOutput()
			require.NoError(t, err, "%s", out)

			got, found := checkout.Find(root + "/worktrees/task/src")
			require.True(t, found)
			require.Equal(t, checkout.Checkout{Top: root + "/worktrees/task", GitDir: root + "/" + c.gitDir}, got)
		})
	}
}
