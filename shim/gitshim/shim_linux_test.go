package gitshim_test

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/creack/pty"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/shim/gate"
)

const pushMain = "git push origin HEAD:main"

func TestDenialIsOneLineAndOneRecord(t *testing.T) {
	prepare(t, inside, "")
	assert.Equal(t, result{Code: 86, Stderr: "deny-gate: denied git push: a push to a protected ref (refs/heads/main) [rule push-protected]; " +
		"instead, push to refs/heads/wip/*, refs/heads/factory-result/*, refs/cdx/*, refs/harness-seat/*; see deny-gate rules and /opt/deny-gate/deny-gate.md\n"},
		run(t, gatedPath, inside, pushMain))
	got := records(t)
	require.Len(t, got, 1)
	assert.Equal(t, []string{"git-deny", "push-protected", inside}, []string{got[0].Kind, got[0].Rule, got[0].Cwd})
	assert.Equal(t, strings.Fields(pushMain), got[0].Argv)
	_, err := time.Parse(time.RFC3339, got[0].TS)
	assert.NoError(t, err)
}

func TestDenialEscapesAndTruncatesText(t *testing.T) {
	prepare(t, inside, "")
	got := run(t, gatedPath, inside, `git push origin $'HEAD:refs/heads/a\nb\e[2J\xff'"$(printf %09000d 0)"`)
	assert.Equal(t, gate.ExitDenied, got.Code)
	assert.Contains(t, got.Stderr, `refs/heads/a\nb\x1b[2J\xff`)
	assert.Equal(t, 1, strings.Count(got.Stderr, "\n"))
	assert.Less(t, len(got.Stderr), 1000)
	assert.Len(t, records(t), 1)
}

func TestCredentialsAreRedacted(t *testing.T) {
	prepare(t, inside, "")
	const args = ` -c 'http.extraHeader=Authorization: Bearer s3cret' push -f https://me:s3cret@example.com/app.git`
	got := run(t, gatedPath, inside, "git"+args+"; git --deny-gate-explain"+args+"; git --deny-gate-explain --format=json"+args+"; cat "+toolgapFile)
	assert.Contains(t, got.Stderr, "example.com/app.git")
	assert.NotContains(t, got.Stdout+got.Stderr, "s3cret")
}

func TestLogThatCannotBeWrittenChangesNothing(t *testing.T) {
	prepare(t, inside, "mkfifo /sandbox/fifo")
	want := run(t, gatedPath, inside, pushMain)
	for _, file := range []string{"", "/no/such/folder/log", "/dev/full", "/sandbox", "/sandbox/fifo"} {
		assert.Equal(t, want, run(t, gatedPath, inside, gate.EnvToolgap+"="+file+" "+pushMain), file)
	}
}

func TestTwoHundredDenialsAtOnce(t *testing.T) {
	prepare(t, inside, "")
	run(t, gatedPath, inside, `pad=$(printf %05000d 0); for i in $(seq 200); do git push origin HEAD:refs/heads/$pad-$i 2>/dev/null & done; wait`)
	seen := map[string]bool{}
	for _, record := range records(t) {
		seen[record.Argv[3]] = true
	}
	assert.Len(t, seen, 200)
}

func TestSelfTestNeedsNoRepositoryAndNoGit(t *testing.T) {
	prepare(t, inside, "")
	setPolicy(t, `{"version": 1, "git": {"real": "/no/such/git", "lanes": ["refs/*"]}}`)
	assert.Equal(t, result{Stdout: "DENY git push origin HEAD:refs/heads/main\nALLOW git status\n"}, run(t, gatedPath, "/", "git "+gate.SelfTestFlag))
	assert.Empty(t, records(t))
}

func TestPolicyFileApplies(t *testing.T) {
	prepare(t, inside, "ln -s elsewhere /sandbox/roots; ln -s elsewhere /sandbox/mine; chown -h 1000 /sandbox/mine")
	for _, test := range []struct {
		workspace, dir, command string
		code                    int
	}{
		{"/sandbox/elsewhere", inside, "git push origin HEAD:topic", 0},
		{"/sandbox/elsewhere", inside, "git push origin HEAD:release/1", 86},
		{"/sandbox/elsewhere", inside, "git push origin HEAD:refs/cdx/1", 86},
		{"/sandbox/elsewhere", inside, pushMain, 86},
		{"/sandbox/elsewhere", inside, "git reset --hard", 86},
		{"/sandbox/elsewhere", outside, "git reset --hard", 0},
		{"/sandbox/roots", outside, "git reset --hard", 0},
		{"/sandbox/mine", outside, "git reset --hard", 86},
	} {
		setPolicy(t, `{"version": 1, "git": {"lanes": ["refs/heads/*"], "protected": ["refs/heads/release/*"], "workspaces": ["`+test.workspace+`"]}}`)
		assert.Equal(t, test.code, run(t, gatedPath, test.dir, test.command).Code, "%+v", test)
	}
}

func TestDestructiveCommandsWorkInTheProjectsOwnFolder(t *testing.T) {
	prepare(t, inside, "ln -s elsewhere /sandbox/roots; ln -s elsewhere /sandbox/mine; chown -h 1000 /sandbox/mine")
	for project, code := range map[string]int{outside: 0, "/sandbox/roots": 0, "/sandbox/mine": 86, outside + "/sub": 86, "": 86} {
		setPolicy(t, `{"version": 1, "git": {"project": "`+project+`"}}`)
		assert.Equal(t, code, run(t, gatedPath, outside, "git reset --hard").Code, project)
	}
}

func TestBrokenSetUpRunsNothing(t *testing.T) {
	prepare(t, inside, "ln -s "+gate.Shim+" /sandbox/loop")
	for text, want := range map[string]result{
		`{"version": 1`: {Code: 86, Stderr: "policy.json"},
		`{"version": 1, "git": {"real": "/no/such/git"}}`:  {Code: 127, Stderr: "git.real"},
		`{"version": 1, "git": {"real": "/sandbox/loop"}}`: {Code: 127, Stderr: "is the shim itself"},
	} {
		setPolicy(t, text)
		got := run(t, gatedPath, inside, "timeout 60 git status")
		assert.Equal(t, want.Code, got.Code, text)
		assert.Contains(t, got.Stderr, want.Stderr)
	}
}

func TestOptionsOfANewerGitBypassNoRule(t *testing.T) {
	// This git knows --future, and --with, which takes a value.
	prepare(t, outside, `side; script /sandbox/git 'for arg; do shift
		case $skip$arg in --future) ;; --with) skip=@ ;; @*) skip= ;; *) set -- "$@" "$arg" ;; esac
	done; exec /usr/bin/git "$@"'`)
	setPolicy(t, `{"version": 1, "git": {"real": "/sandbox/git"}}`)
	for command, code := range map[string]int{
		"git --with x push origin HEAD:main":            86,
		"git push --future origin wip/a":                86,
		"git push --with -h origin wip/a":               86,
		"git clean --with -n -f":                        86,
		"git reset --hard --with --soft":                86,
		"git commit --with -m -n --allow-empty -m x":    86,
		"git commit --with -- -n --allow-empty -m x":    86,
		"git commit --future --allow-empty -m x":        0,
		"git -C $INSIDE reset --future --hard":          0,
		"git subtree --future push -P lib origin wip/b": 86,
	} {
		assert.Equal(t, code, run(t, gatedPath, outside, command).Code, command)
	}
}

func TestExtraCallsOfGit(t *testing.T) {
	for command, want := range map[string]int{
		"git rev-parse HEAD": 0, "git commit --allow-empty -m x": 0, "git checkout -b topic": 0, "git reset --soft": 0,
		"git clean -n": 0, "git branch": 0, "git stash": 0, "git -c a.b=c merge main": 0, "git rebase main": 0,
		"git reset --hard": 1, "git clean -fd": 1, "git checkout top.txt": 1, "git restore .": 1, "git gc --prune=now": 1,
		"git stash clear": 1, "git branch -D main": 1, "git update-ref --stdin": 1,
	} {
		prepare(t, inside, `script /sandbox/git 'echo >>/sandbox/calls; exec /usr/bin/git "$@"'`)
		setPolicy(t, `{"version": 1, "git": {"real": "/sandbox/git"}}`)
		require.Zero(t, run(t, gatedPath, inside, command).Code, command)
		assert.Len(t, files(t)["/sandbox/calls"], want+1, command)
	}
}

func TestContactsWithTheRemote(t *testing.T) {
	for command, want := range map[string]int{
		"git push origin HEAD:refs/heads/wip/a":                           1,
		"git push origin refs/heads/wip/a":                                1,
		"git -c push.default=upstream push origin refs/heads/wip/a":       1,
		"git -c submodule.recurse=true push origin HEAD:refs/cdx/1":       1,
		"git -c push.followTags=true push origin HEAD:refs/heads/wip/new": 1,
		"git push": 2,

		pushMain: 0, "git push origin main": 0, "git push origin HEAD:topic": 0, "git push -f": 0, "git push origin +wip/a": 0,
		"git push origin :wip/a": 0, "git push --mirror": 0, "git push --tags": 0, "git push origin v1": 0,
		"git push origin wip/a main": 0, "git push --no-verify": 0, "git -c push.default=upstream push origin main": 0,
	} {
		prepare(t, inside, `git tag v1; set_to remote.origin.receivepack 'echo >>/sandbox/contacts; git-receive-pack'`)
		assert.Equal(t, want == 0, run(t, gatedPath, inside, command).Code == gate.ExitDenied, command)
		assert.Len(t, files(t)["/sandbox/contacts"], want, command)
	}
}

func TestRemoteThatAnswersOnlyTheSecondTimeGetsNothing(t *testing.T) {
	prepare(t, inside, `on_main; set_to remote.origin.receivepack 'mkdir /sandbox/tried 2>/dev/null && exit 1; git-receive-pack'`)
	before := files(t)
	got := run(t, gatedPath, inside, "git push")
	assert.Equal(t, 128, got.Code)
	assert.Contains(t, got.Stderr, "Could not read from remote repository")
	assert.Equal(t, before, files(t))
}

func TestAnswerThatArrivesLateIsStillRead(t *testing.T) {
	prepare(t, inside, `on_main; script /sandbox/git 'case $* in
		*--dry-run*) (sleep 3; /usr/bin/git "$@") 2>/dev/null & ;;
		*) exec /usr/bin/git "$@" ;;
	esac'`)
	setPolicy(t, `{"version": 1, "git": {"real": "/sandbox/git"}}`)
	assert.Contains(t, run(t, gatedPath, inside, "git push").Stderr, "[rule push-protected]")
}

func TestUpdateRefDialogue(t *testing.T) {
	prepare(t, outside, "side")
	cmd := command(gatedPath, outside, "exec timeout 300 git update-ref --stdin")
	stdin, err := cmd.StdinPipe()
	require.NoError(t, err)
	stdout, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	answers := bufio.NewScanner(stdout)
	for _, step := range [][2]string{{"start", "start: ok"}, {"create refs/heads/new HEAD\ncommit", "commit: ok"}, {"start", "start: ok"}} {
		fmt.Fprintln(stdin, step[0])
		require.True(t, answers.Scan())
		require.Equal(t, step[1], answers.Text())
	}
	fmt.Fprintln(stdin, "delete refs/heads/side\ncommit")
	stdin.Close()
	assert.EqualError(t, cmd.Wait(), "exit status 86")
	assert.Equal(t, "  new\n  side\n", run(t, realPath, outside, "git branch --list new side").Stdout)
}

func TestGitGetsTheTerminalAndTheProcess(t *testing.T) {
	prepare(t, inside, `script ~/tool 'test -t 1 && test -r /dev/tty && echo "on a terminal"; test "$1" || cat >/dev/null'`)
	terminal, err := pty.Start(command(gatedPath, inside,
		`GIT_PAGER=~/tool git log; GIT_EDITOR=~/tool git config -e; GIT_EDITOR='test $PPID = '$$' && echo same process #' exec git config -e`))
	require.NoError(t, err)
	defer terminal.Close()
	out, _ := io.ReadAll(terminal) // a closed terminal ends in an error
	assert.Equal(t, 2, strings.Count(string(out), "on a terminal"), "%s", out)
	assert.Contains(t, string(out), "same process")
}

func TestExplainChangesNothing(t *testing.T) {
	prepare(t, outside, "edited; counted pre-push; set_to alias.p push")
	before := files(t)
	for args, want := range map[string]result{
		"reset --hard": {Code: 1, Stdout: "DENY git reset --hard\n  rule: reset-hard (a hard reset)\n  target: " + outside +
			"\n  instead: use git stash, or work in /sandbox/workspaces/*\n  work tree: " + outside + "\n  git dir: " + outside + "/.git\n"},
		"-- git p -u":         {Stdout: "ALLOW git p -u\n  rule: none denies it\n  alias: p = push\n  updates, by a dry run: refs/heads/wip/a\n"},
		"--format xml status": {Code: 2, Stderr: "deny-gate: unknown format \"xml\"; use text or json\n"},
		"":                    {Code: 2, Stderr: "deny-gate: usage: git --deny-gate-explain [--format text|json] VERB [ARG...]\n"},
	} {
		assert.Equal(t, want, run(t, gatedPath, outside, "git --deny-gate-explain "+args))
	}
	assert.Equal(t, 2, run(t, gatedPath, outside, "git --deny-gate-explain push nowhere wip/a").Code)
	assert.Equal(t, before, files(t))
	assert.Empty(t, records(t))
}

func TestVersion1ReportIsStillWritten(t *testing.T) {
	prepare(t, inside, "")
	want, err := os.ReadFile("testdata/explain-v1.json")
	require.NoError(t, err)
	// The advice is prose, and no part of the format.
	advice := regexp.MustCompile(`push to refs/[^"]+`)
	got := run(t, gatedPath, inside, "git --deny-gate-explain --format json push origin HEAD:main").Stdout
	assert.JSONEq(t, advice.ReplaceAllString(string(want), "ADVICE"), advice.ReplaceAllString(got, "ADVICE"))
}
