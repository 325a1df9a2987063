package main_test

import (
	neturl "net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/ci/upstream"
)

// sh runs a script on the user's machine, with git-lfs set up, and returns its output.
func (h *runHost) sh(script string) string {
	h.Helper()
	cmd := exec.Command("bash", "-ec", script)
	cmd.Dir, cmd.Env = h.dir, append(upstream.Env(), "GIT_CONFIG_COUNT=3",
		"GIT_CONFIG_KEY_0=filter.lfs.process", "GIT_CONFIG_VALUE_0=git-lfs filter-process",
		"GIT_CONFIG_KEY_1=protocol.file.allow", "GIT_CONFIG_VALUE_1=always",
		"GIT_CONFIG_KEY_2=init.defaultBranch", "GIT_CONFIG_VALUE_2=main")
	stdout, _ := h.finish(cmd, 0)
	return strings.TrimSpace(stdout)
}

// checkout makes repositories with one commit.
func (h *runHost) checkout(names ...string) {
	for _, name := range names {
		h.sh(`git init -q "` + name + `"; cd "` + name + `"; echo one >file; git add file; git commit -qm one`)
	}
}

func (h *runHost) clones() []string {
	found, err := filepath.Glob(h.home + "/imgtool/clones/*")
	require.NoError(h, err)
	return found
}

func runClone(h *runHost) {
	h.checkout("my app")
	// Each of these settings would let a push change the checkout's files, or run a program.
	h.sh(`cd "my app"; git switch -qc wip/mine; echo secret >stashed; git stash -qu; echo secret >.env; echo two >>file
		git config receive.denyCurrentBranch updateInstead
		for hook in pre-receive update post-receive reference-transaction push-to-checkout; do
			printf '#!/bin/sh\ntouch "%s/hook ran"\n' "$PWD" >.git/hooks/$hook; chmod +x .git/hooks/$hook
		done`)
	const state = `cd "my app"; find . -type f ! -path './.git/objects/*' ! -path '*/refs/*/done' -exec sha256sum {} + | sort`
	before := h.sh(state)

	stdout, stderr := h.bash(`[ "$PWD $(git branch --show-current) $(cat file)" = "/sandbox/workspaces/my app wip/mine one" ]
		[ "$(ls -A | xargs)" = ".git file" ]; [ -z "$(git ls-remote origin refs/stash)" ]
		echo three >file; git commit -qam work; git rev-parse HEAD
		exits 86 git push origin HEAD:main; exits 1 /usr/bin/git push origin HEAD:main
		git push -q origin HEAD:refs/heads/wip/done HEAD:refs/cdx/done
		git commit -q --amend -m other; exits 1 /usr/bin/git push --force origin HEAD:wip/done; git reset -q --hard origin/wip/done
		git config core.fsmonitor 'touch "`+h.dir+`/my app/monitor ran"; false'`, "--clone", "my app")
	require.Equal(h, before, h.sh(state))
	require.Equal(h, stdout+stdout, h.sh(`git -C "my app" rev-parse wip/done refs/cdx/done`)+"\n")
	require.Contains(h, stderr, "refs/heads/wip/done ("+stdout[:10]+") arrived at "+h.dir+"/my app\n")
	require.Empty(h, h.clones())

	if h.engine == "runc" {
		h.sh(`git -C "my app" -c core.hooksPath=/none checkout -q file; mv "my app/.env" .`)
		before = h.sh(state)
		_, stderr = h.bash(`echo three >file; git commit -qam work; exits 1 git push origin HEAD`, "--clone", "my app")
		require.Contains(h, stderr, "currently checked out")
		require.Equal(h, before, h.sh(state))
	}
}

func runCloneContents(h *runHost) {
	h.checkout("app", "lib", "deep", "unused")
	h.sh(`git -C lib submodule -q add ../deep deep; git -C lib commit -qm deep
		cd app; git lfs track '*.bin'; echo large >a.bin; mkdir src; touch src/x
		git submodule -q add ../lib "third party/lib"; git submodule -q add ../unused unused; git add .; git commit -qm more
		git worktree add -q -b task ../task; cd ../task; git commit -q --allow-empty -m task
		git submodule -q update --init --recursive "third party/lib"; git -C "third party/lib" commit -q --allow-empty -m ahead`)
	_, stderr := h.bash(`[ "$PWD" = /sandbox/workspaces/task/src ]; cd ..
		[ "$(git log -1 --format=%s) $(cat a.bin "third party/lib/deep/file" | xargs)" = "task large one" ]
		[ -z "$(git status --short)" ]; git submodule status --recursive | cut -c1 | tr -d '\n' | grep -x '  -'
		git switch -qc wip/both; echo larger >b.bin
		(cd "third party/lib"; git switch -qc wip/lib; git commit -q --allow-empty -m lib; git push -q)
		git add .; git commit -qm both; git push -q`, "--clone", "task/src")
	require.Empty(h, h.clones(), stderr)
	require.Equal(h, "larger\nlib", h.sh(`cd task; git switch -q wip/both; cat b.bin; git submodule -q update "third party/lib"
		git -C "third party/lib" log -1 --format=%s`))
}

func runKeptClone(h *runHost) {
	h.checkout("app", "lib")
	h.sh(`git -C app submodule -q add ../lib; echo ignored >app/.gitignore; git -C app add .; git -C app commit -qm ignore
		git -C app tag aside "$(git -C app commit-tree -m aside HEAD^{tree})"`)
	_, stderr := h.bash(`git clone -q . ignored; git submodule -q sync; git -C lib fetch; git worktree add -q ../beside
		git commit -q --allow-empty -m undone; git reset -q HEAD~1`, "--clone", "app")
	require.Contains(h, stderr, "nothing was pushed")
	require.Contains(h, stderr, `"/sandbox/workspaces/beside" was outside the clone`)
	require.Empty(h, h.clones())

	for script, says := range map[string]string{
		"git commit -q --allow-empty -m lost; touch new; echo two >file":                                                           "1 unpushed commit and 2 uncommitted changes",
		"git switch -qc side; git commit -q --allow-empty -m lost; git switch -q main":                                             "1 unpushed commit",
		"echo two >file; git stash -q":                                                                                             "it has 1 stash\n",
		"git worktree add -q ignored; touch ignored/new":                                                                           "1 uncommitted change",
		"git switch -q --detach; git commit -q --allow-empty -m lost; git switch -q main":                                          "1 unpushed commit",
		"git commit -q --allow-empty -m lost; git remote add here .; git fetch -q here":                                            "1 unpushed commit",
		"git -C lib commit -q --allow-empty -m lost; git submodule -q update":                                                      "1 unpushed commit",
		"git -C lib commit -q --allow-empty -m lost; git submodule -q deinit -f --all":                                             "1 unpushed commit",
		"git clone -q . ignored; cd ignored; git commit -q --allow-empty -m lost; git tag v1; git push -q . HEAD:refs/heads/wip/x": "unpushed commit",
		"echo [ >.git/config": "the search for unpushed work failed",
	} {
		_, stderr = h.bash(script, "--clone", "app")
		require.Contains(h, stderr, says)
		require.Len(h, h.clones(), 1, script)
		require.NoError(h, os.RemoveAll(h.clones()[0]))
	}

	cmd, _ := h.start(`git -c user.name=A -c user.email=a@example.com commit -q --allow-empty -m saved; echo ready; sleep 600`, "--clone", "app")
	kept := h.clones()[0]
	_, stderr = h.finish(h.command("--clone", kept, "--", "true"), 2)
	require.Contains(h, stderr, "another run is using")
	require.NoError(h, cmd.Process.Signal(os.Interrupt))
	h.ends(cmd, 130)
	_, stderr = h.bash("true", "--clone", "app")
	require.Contains(h, stderr, kept)
	_, stderr = h.finish(h.command("--workspace", kept+"/work/app", "--", "true"), 2)
	require.Contains(h, stderr, "for a kept clone, use --clone")
	h.sh("cp -r " + kept + " copied; mv app moved")
	_, stderr = h.finish(h.command("--clone", "copied/work/app", "--", "true"), 2)
	require.Contains(h, stderr, "this machine's git must not open")
	_, stderr = h.finish(h.command("--clone", kept, "--", "true"), 2)
	require.Contains(h, stderr, "is gone; put a clone")
	h.sh("git clone -q moved app")
	h.bash("git push -q origin HEAD:refs/heads/wip/saved", "--clone", kept+"/work/app")
	require.Equal(h, "saved", h.sh("git -C app log -1 --format=%s wip/saved"))
	require.Empty(h, h.clones())
}

func runCloneAndForge(h *runHost) {
	host, url := h.repository("")
	withPassword := strings.Replace(url, "://", "://"+neturl.UserPassword("user", upstream.Password).String()+"@", 1)
	h.sh(`git clone -q --origin forge ` + host.Dir("acme/app") + ` app; cd app; git remote set-url forge '` + withPassword + `'
		git commit -q --allow-empty -m unpushed`)
	init := h.command()
	init.Args, init.Dir = []string{h.imgtool, "init"}, h.dir+"/app"
	written, _ := h.finish(init, 0)
	written = strings.TrimSpace(written)
	text := regexp.MustCompile(`(?m)^    credential:`).ReplaceAllString(h.sh("cat "+written), "    ca_file: "+host.CAFile+"\n$0")
	require.NoError(h, os.WriteFile(written, []byte(text), 0o600))

	stdout, stderr := h.bash(`[ "$(git rev-list --count origin/HEAD..) $(git rev-parse --abbrev-ref @{u})" = "1 origin/main" ]
		git switch -qc wip/x; git push -q; git push -q checkout HEAD:wip/y; exits 86 git push origin HEAD:refs/cdx/x; cat .git/config`,
		"--clone", "app")
	require.NotContains(h, stdout+stderr+text, upstream.Password)
	require.Contains(h, stderr, "arrived at "+url)
	require.Equal(h, h.sh("git -C app rev-parse wip/y"), host.Ref(h, "acme/app", "refs/heads/wip/x"))
	require.Empty(h, h.sh("git -C app branch --list wip/x"))
}

func runCloneRefusals(h *runHost) {
	h.checkout("app", "leaky", "keyed")
	h.repository("")
	h.write("leaky/.env", "TOKEN=%s", upstream.Password)
	h.write("keyed/token.txt", "%s", upstream.Password)
	h.write("keyed.yaml", "services: [{url: 'https://api.example.com', credential: {file: keyed/token.txt}}]")
	h.sh(`mkdir plain; git init -q empty; for r in leaky keyed; do git -C $r add .; git -C $r commit -qm token; done`)
	for says, flags := range map[string][]string{
		"not in a git checkout":                {"--clone", "plain"},
		"no commit to clone":                   {"--clone", "empty"},
		"is not a folder":                      {"--clone", "app/file"},
		"no such file":                         {"--clone", "missing"},
		"choose one":                           {"--clone", "app", "--workspace", "plain"},
		"the checkout's git folder":            {"--clone", "app", "--mount", "app/.git/hooks:/hooks"},
		`the committed file ".env" holds`:      {"--clone", "leaky", "--policy", "policy.yaml"},
		`the committed file "token.txt" holds`: {"--clone", "keyed", "--policy", "keyed.yaml"},
		"your checkouts' policies":             {"--mount", h.home + ":/config"},
	} {
		stdout, stderr := h.finish(h.command(append(flags, "--", "echo", "ran")...), 2)
		require.Empty(h, stdout)
		require.Contains(h, stderr, says)
		require.Empty(h, h.clones())
	}
}

func runUnusualClones(h *runHost) {
	h.checkout("full")
	h.write("paths.yaml", "git: {protected_paths: [ci/**]}")
	h.sh(`cd full; echo two >file; mkdir far; echo far >far/x; git add .; git commit -qm two; git config uploadpack.allowFilter true; cd ..
		git clone -q --depth 1 "file://$PWD/full" shallow; git clone -q --filter=blob:none "file://$PWD/full" partial
		git clone -q --sparse --filter=blob:none "file://$PWD/full" sparse
		git clone -q full detached; git -C detached checkout -q --detach; git -C detached commit -q --allow-empty -m loose
		git init -q --object-format=sha256 sha256; cd sha256; echo two >file; git add .; git commit -qm two; cd ..
		git clone -q full theirs; echo local >theirs/notes; chown -R 4321:4321 theirs; chmod 755 . ..`)
	for _, name := range []string{"shallow", "partial", "sparse", "detached", "sha256", "theirs"} {
		stdout, _ := h.bash(`[ "$(cat file)" = two ]; git commit -q --allow-empty -m work; git push -q origin HEAD:refs/heads/wip/x
			git rev-parse HEAD~1; mkdir ci; touch ci/x; git add --sparse ci; git commit -qm ci; exits 1 git push origin HEAD:wip/x
			git reset -q --hard HEAD~1`, "--clone", name, "--policy", "paths.yaml")
		require.Equal(h, h.sh("cd "+name+"; git --git-dir=.git rev-parse HEAD wip/x~1")+"\n", stdout+stdout, name)
	}
	require.Empty(h, h.sh("find theirs ! -user 4321"))
	h.bash(`[ "$(cat notes)" = local ]`, "--clone", "theirs", "--mount", "theirs/notes:ro")
	require.Empty(h, h.clones())
}
