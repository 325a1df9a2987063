package main_test

import (
	"net"
	"os"
	"path/filepath"
	"time"

	"github.com/stretchr/testify/require"
)

// waitFor is a script that prints "ready", and goes on once the workspace has a file of that name.
func waitFor(name string) string {
	return "echo ready; until [ -e " + name + " ]; do sleep 0.05; done; "
}

func runLinkedWorktree(h *runHost) {
	h.checkout("app", "lib")
	h.sh(`cd app; git submodule -q add ../lib lib; git commit -qm lib; git worktree add -q -b wip/task ../task
		git worktree add -q ../other; git -C ../task submodule -q update --init; cd ..; chown -R 4321:4321 app task`)
	_, stderr := h.bash(`echo x >>file; git restore file; git commit -q --allow-empty -m work; git -C lib status --short
		git worktree prune; git worktree add -q -b wip/new new`, "--workspace", "task")
	require.Contains(h, stderr, h.dir+"/app/.git")
	require.Equal(h, "work\nwip/new\nother", h.sh(`chown -R 0:0 .; git -C task log -1 --format=%s
		git -C app worktree prune; git -C task/new branch --show-current; git -C other branch --show-current`))
	require.Empty(h, h.sh("find app/.git -name locked"))
}

func runWorktrees(h *runHost) {
	h.checkout("app")
	h.sh(`cd app; git worktree add -q in/mine; git worktree add -q ../beside; git worktree add -q --lock --reason mine ../held
		for w in in/mine ../beside; do echo $w >$w/new; git -C $w add new; done`)
	first, _ := h.start(waitFor("first"), "--workspace", "app")
	second, _ := h.start(`set -e; git worktree add -q in/a; git worktree add -q in/b; rm -r in/b; git worktree prune; git branch -d b
		git -C in/mine status --short | grep new
		`+waitFor("second")+`git -C in/a status; git worktree prune; git gc -q --prune=now`, "--workspace", "app")
	h.sh(`git -C app worktree add -q ../late`)
	require.Eventually(h, func() bool {
		_, err := os.Stat(h.dir + "/app/.git/worktrees/late/locked")
		return err == nil
	}, time.Minute, 10*time.Millisecond)
	h.write("app/first", "")
	h.ends(first, 0)
	h.write("app/second", "")
	h.ends(second, 0)
	require.Equal(h, "in/mine\n../beside\nlate\na", h.sh(`git -C app worktree prune; git -C app/in/mine show :new; git -C beside show :new
		git -C late branch --show-current; git -C app/in/a branch --show-current`))
	require.Equal(h, "app/.git/worktrees/held/locked", h.sh("find app/.git -name locked"))

	_, stderr := h.bash("git -C in/a status; git worktree add -q ../sibling", "--workspace", "app")
	require.Contains(h, stderr, `"/sandbox/workspaces/sibling" was outside the mounts`)
}

func runNestedRepositories(h *runHost) {
	h.checkout("all/deep/app")
	h.sh(`git clone -q --bare all/deep/app all/.bare; echo 'gitdir: ./.bare' >all/.git; git -C all worktree add -q main
		git -C all/deep/app worktree add -q ../../../outside`)
	h.bash(`git worktree prune; git -C deep/app worktree prune; git -C main status; exits 128 git worktree remove main`, "--workspace", "all")
	require.Empty(h, h.sh("git -C all/main status --short; git -C outside status --short; find . -name locked"))
}

func runParents(h *runHost) {
	h.write("skills/a.md", "hi")
	h.sh("install -d -o 1000 -g 1000 app")
	h.bash(`cat ~/.tool/deep/skills/a.md data/skills/a.md; mkdir ~/.tool/projects ~/.tool/deep/more data/out
		[ "$(stat -c %u ~ ~/.tool /home | xargs) $(stat -c %a /tmp)" = "1000 1000 0 1777" ]`, "--workspace", "app",
		"-v", "skills:/home/agent/.tool/deep/skills:ro", "-v", "skills:./data/skills:ro", "-v", "skills:/tmp/a/b:ro")
	require.Equal(h, "app/data 1000\napp/data/out 1000", h.sh(`find app -mindepth 1 -printf '%p %U\n'`))
}

func runTwoRuns(h *runHost) {
	h.write("data/file", "input")
	h.sh("mkdir -p app/own")
	flags := []string{"--workspace", "app", "-v", "data:./in/data:ro", "-v", "data/file:./file:ro", "-v", "data:./own:ro"}
	first, _ := h.start(waitFor("first"), flags...)
	second, _ := h.start(waitFor("second")+`[ "$(cat in/data/file file)" = inputinput ]`, flags...)
	h.write("app/first", "")
	h.ends(first, 0)
	h.write("app/second", "")
	h.ends(second, 0)
	require.Equal(h, "first\nown\nsecond", h.sh("ls app"), "the last run removes what the first has made")
}

func runDeadSocket(h *runHost) {
	h.checkout("app")
	// A socket's path is short, and the test's folder is not.
	short, err := os.MkdirTemp("", "")
	require.NoError(h, err)
	defer os.RemoveAll(short)
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: short + "/s"})
	require.NoError(h, err)
	socket := filepath.Join(h.dir, "app/.git/fsmonitor--daemon.ipc")
	require.NoError(h, os.Rename(short+"/s", socket))
	h.finish(h.command("--workspace", "app", "--", "true"), 12)
	require.NoError(h, listener.SetDeadline(time.Now().Add(50*time.Millisecond)))
	_, err = listener.Accept()
	require.ErrorIs(h, err, os.ErrDeadlineExceeded, "the check makes no connection")

	require.NoError(h, listener.Close())
	h.bash("git status", "--workspace", "app")
	require.NoError(h, os.Rename(socket, filepath.Join(h.dir, "app/docker.sock")))
	h.finish(h.command("--workspace", "app", "--", "true"), 12)
}
