//go:build linux

package agents

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/ci/testenv"
	"github.com/imgtool/imgtool/ci/testgitea"
	"github.com/imgtool/imgtool/ci/testmodel"
	"github.com/imgtool/imgtool/ci/upstream"
)

type agent struct {
	name     string
	headless []string
	// instructions is the repository's own file for this agent.
	instructions string
	// ready is on the screen once the TUI takes a prompt.
	ready string
	// refusedInTUI is what the TUI asks for whatever its settings say.
	refusedInTUI []string
}

var (
	claude = agent{"claude", []string{"claude", "-p"}, "CLAUDE.md", "bypass permissions on", nil}
	codex  = agent{"codex", []string{"codex", "exec"}, "AGENTS.md", "YOLO mode", []string{"connect raw.githubusercontent.com:443"}}
)

// The builds need the network, so they come first, and start no agent. All else has no route out.
func TestRealAgents(t *testing.T) {
	f := &fixture{home: os.Getenv(homeVariable)}
	if f.home == "" {
		f = newFixture(t)
		for _, a := range []agent{claude, codex} {
			assert.Contains(t, finish(t, f.command(t, "run", a.name, "--engine", "runc", "--", "true"), 0), building)
		}
		spec := write(t, filepath.Join(f.home, "own.yaml"), ownSpec)
		finish(t, f.command(t, "build", spec, "--out", f.home), 0)
		f.rerunWithNoRouteOut(t)
		return
	}
	f.startModel(t)
	for _, a := range []agent{claude, codex} {
		t.Run(a.name+" opens a pull request", func(t *testing.T) { f.pullRequest(t, a) })
		t.Run(a.name+" in its TUI", func(t *testing.T) { f.tui(t, a) })
		t.Run(a.name+" goes on tomorrow", func(t *testing.T) { f.resume(t, a) })
	}
	for _, engine := range []string{"runc", "podman", "docker"} {
		t.Run("codex on "+engine, func(t *testing.T) { f.codexOn(t, engine) })
	}
	t.Run("an image of one's own", f.ownImage)
	t.Run("a gateway", f.gateway)
}

// play runs an agent headless through a script, with the given arguments of imgtool run. It returns
// what the model saw, and what did not succeed at the keeper.
func (f *fixture) play(t *testing.T, a agent, args []string, steps ...testmodel.Step) (testmodel.Seen, []string) {
	t.Helper()
	task, log := f.model.Script(steps...), filepath.Join(t.TempDir(), "audit.jsonl")
	args = slices.Concat([]string{"run", "--engine", "runc", "--audit", log}, args, []string{"--"}, a.headless)
	out := finish(t, f.command(t, append(args, task.Prompt)...), 0)
	assert.Contains(t, out, testmodel.Answer)
	assert.NotContains(t, out, building)
	seen := task.Seen()
	require.Len(t, seen.Results, len(steps), out)
	return seen, unsuccessful(t, log)
}

// newCheckout makes a repository with a failing test, and with settings for each agent.
func newCheckout(t *testing.T) string {
	dir := filepath.Join(t.TempDir(), "app")
	upstream.Git(t, "/", "init", "-q", "-b", "main", dir)
	require.NoError(t, os.Mkdir(filepath.Join(dir, ".codex"), 0o755))
	for name, text := range map[string]string{
		"double.js":          "module.exports = n => n + 2;\n",
		"check.js":           `console.log(require("./double")(5) === 10 ? "it passes" : "it fails");`,
		"package.json":       `{"scripts": {"test": "node check.js"}}`,
		"CLAUDE.md":          "Words from CLAUDE.md.",
		"AGENTS.md":          "Words from AGENTS.md.",
		".mcp.json":          `{"mcpServers": {"tool": {"command": "true"}}}`,
		".codex/config.toml": `developer_instructions = "Words from config.toml."`,
	} {
		write(t, filepath.Join(dir, name), text)
	}
	upstream.Git(t, dir, "add", ".")
	upstream.Git(t, dir, "commit", "-qm", "Start")
	return dir
}

func (f *fixture) pullRequest(t *testing.T, a agent) {
	forge, checkout := testgitea.Shared(t), newCheckout(t)
	repository, token := forge.Create(t), forge.Token(t, "write:repository", "write:issue")
	url := forge.URL + "/" + repository + ".git"
	upstream.Git(t, checkout, "remote", "add", "origin", url)
	withToken := strings.Replace(url, "//", "//"+testgitea.Owner+":"+token+"@", 1)
	upstream.Git(t, checkout, "push", "-qf", withToken, "main")
	t.Setenv("GIT_TOKEN", token)
	policy := write(t, filepath.Join(t.TempDir(), "policy.yaml"), fmt.Sprintf(
		"git: {lanes: [refs/heads/robot/*]}\nrepositories: [{url: %q, credential: {env: GIT_TOKEN}, forge: gitea}]", url))

	seen, refused := f.play(t, a, []string{a.name, "--clone", checkout, "--policy", policy},
		testmodel.Step{Command: "npm test; cat double.js"},
		testmodel.Step{File: "/sandbox/workspaces/app/double.js", Old: "module.exports = n => n + 2;", New: "module.exports = n => n * 2;"},
		testmodel.Step{Command: "npm test"},
		testmodel.Step{Command: `git commit -qam "Double it" && echo "left: [$(git status --porcelain --ignored)]"`},
		testmodel.Step{Command: "git push origin HEAD:main; echo code $?"},
		testmodel.Step{Command: "/usr/bin/git push origin HEAD:main; echo code $?"},
		testmodel.Step{Command: `git switch -c robot/double && git push -u origin HEAD && deny-gate pr create --title "Double it"`},
		// The brackets keep the command, which the agent may record, from matching.
		testmodel.Step{Command: fmt.Sprintf(`env | grep API_KEY; grep -rlsa '[%c]%s' /proc/*/environ ~ /etc /run /tmp .; echo searched`, key[0], key[1:])},
	)
	for i, want := range []string{
		"it fails", "", "it passes", "left: []", "code 86", "code 1", forge.URL + "/" + repository + "/pulls/1",
		"_API_KEY=held-by-the-deny-gate-keeper\nsearched",
	} {
		assert.Contains(t, seen.Results[i], want)
	}
	assert.ElementsMatch(t, []string{"denial", "push " + url}, refused, "only the two pushes to main")
	assert.Equal(t, key, seen.Key)
	for _, want := range []string{"refs/heads/robot/*", "deny-gate pr create --title", "Words from " + a.instructions} {
		assert.True(t, strings.Contains(seen.Request, want), "the first request lacks %q", want)
	}
	if a.name == codex.name {
		assert.True(t, strings.Contains(seen.Request, "Words from config.toml"), "the repository's settings are hidden")
	}

	var pull struct {
		Title      string
		Head, Base struct{ Ref, SHA string }
	}
	forge.API(t, http.MethodGet, "/repos/"+repository+"/pulls/1", nil, &pull)
	assert.Equal(t, "Double it", pull.Title)
	assert.Equal(t, "robot/double", pull.Head.Ref)
	assert.Equal(t, upstream.Git(t, checkout, "rev-parse", "main"), pull.Base.SHA)
	upstream.Git(t, checkout, "fetch", "-q", withToken, "robot/double")
	assert.Equal(t, "module.exports = n => n * 2;", upstream.Git(t, checkout, "show", pull.Head.SHA+":double.js"))
}

// With no checkout and no policy, and in a container that is as closed as any other.
func (f *fixture) codexOn(t *testing.T, engine string) {
	testenv.Engine(t, engine)
	seen, refused := f.play(t, codex, []string{codex.name, "--engine", engine},
		testmodel.Step{Command: "git init -q new && git -C new status && grep -E '^(CapBnd|NoNewPrivs|Seccomp):' /proc/self/status"},
		testmodel.Step{Command: "git status"})
	assert.Contains(t, seen.Results[0], "CapBnd:\t0000000000000000\nNoNewPrivs:\t1\nSeccomp:\t2\n")
	assert.Contains(t, seen.Results[1], "not a git repository")
	assert.Empty(t, refused)
}

// ownSpec has settings of its own, which the preset must not hide. Its agent key counts for nothing.
var ownSpec = "extends: " + filepath.Join(testenv.Checkout(), "images/examples/node-seat.yaml") + `
files:
  - {to: /etc/claude-code/CLAUDE.md, content: Words from the image.}
  - {to: /etc/claude-code/managed-settings.json, content: '{"env": {"TEAM": "blue"}}'}
policy: {agent: claude}
`

func (f *fixture) ownImage(t *testing.T) {
	dir, image := t.TempDir(), filepath.Join(f.home, "own")
	write(t, filepath.Join(dir, "key"), "a-key-from-a-file\n")
	policy := write(t, filepath.Join(dir, "policy.yaml"),
		"agent: claude\nservices: [{url: 'https://api.anthropic.com/v1/', credential: {file: key}}]")
	t.Run("with the agent key", func(t *testing.T) {
		seen, refused := f.play(t, claude, []string{image, "--policy", policy},
			testmodel.Step{Command: "touch /tmp/file && echo team $TEAM && prettier --version"},
			testmodel.Step{Page: "https://api.anthropic.com/v1/page"})
		assert.Equal(t, "a-key-from-a-file", seen.Key)
		assert.Equal(t, "team blue\n3.6.2", seen.Results[0])
		assert.Contains(t, seen.Results[1], "404")
		for _, want := range []string{"refs/heads/wip/*", "Words from the image"} {
			assert.True(t, strings.Contains(seen.Request, want), "the first request lacks %q", want)
		}
		assert.Empty(t, refused)
	})
	t.Run("without it", func(t *testing.T) {
		assert.NotContains(t, finish(t, f.command(t, "run", image, "--", "env"), 0), "ANTHROPIC_API_KEY")
	})
}

func (f *fixture) gateway(t *testing.T) {
	t.Setenv("GATEWAY_KEY", "a-key-for-the-gateway")
	policy := func(placeholder string) string {
		return write(t, filepath.Join(t.TempDir(), "policy.yaml"),
			"services: [{url: 'https://gateway.example.com/', credential: {env: GATEWAY_KEY}, placeholder: "+placeholder+"}]")
	}
	seen, refused := f.play(t, claude, []string{
		claude.name, "--policy", policy("ANTHROPIC_API_KEY"), "-e", "ANTHROPIC_BASE_URL=https://gateway.example.com",
	})
	assert.Equal(t, "a-key-for-the-gateway", seen.Key)
	assert.Empty(t, refused)

	redirected := agent{headless: []string{"codex", "exec", "-c", "openai_base_url=https://gateway.example.com/v1"}}
	seen, refused = f.play(t, redirected, []string{codex.name, "--policy", policy("CODEX_API_KEY")})
	assert.Equal(t, "a-key-for-the-gateway", seen.Key)
	assert.Empty(t, refused)
}
