package spec_test

import (
	"encoding/pem"
	"io/fs"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"github.com/imgtool/imgtool/images/internal/spec"
)

// load writes files, in pairs of name and text, and loads the first.
func load(t *testing.T, files ...string) (*spec.Spec, error) {
	t.Helper()
	dir := t.TempDir()
	for pair := range slices.Chunk(files, 2) {
		require.NoError(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, pair[0])), 0o755))
		require.NoError(t, os.WriteFile(filepath.Join(dir, pair[0]), []byte(pair[1]), 0o644))
	}
	return spec.Load(filepath.Join(dir, files[0]), os.DirFS("../.."))
}

func savedAs(t *testing.T, text string) map[string]string {
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text)
	require.NoError(t, err)
	return map[string]string{
		"plain": text, "CRLF": strings.ReplaceAll(text, "\n", "\r\n"), "BOM": "\ufeff" + text,
		"UTF-16": utf16, "no last newline": strings.TrimSuffix(text, "\n"),
	}
}

func TestVersion1HoweverItIsSaved(t *testing.T) {
	sample, err := os.ReadFile("testdata/v1/sample.yaml")
	require.NoError(t, err)
	for name, text := range savedAs(t, string(sample)) {
		t.Run(name, func(t *testing.T) {
			s, err := load(t, "sample.yaml", text)
			require.NoError(t, err)
			assert.Equal(t, "sample", s.Name)
			assert.Equal(t, "docker://registry.example.com/debian:13", s.Base)
			assert.Equal(t, "1001", s.User)
			assert.Equal(t, []string{"sleep", "60"}, s.Command)
			assert.Equal(t, map[string]string{"org.example.build": "007"}, s.Labels)
			assert.Equal(t, []string{"refs/heads/release"}, s.Policy.Git.Protected)
			require.Len(t, s.Stages, 3)
			own := s.Stages[2]
			assert.Equal(t, []string{"jq", "make=4.4.1-2"}, own.Packages)
			assert.Equal(t, map[string]string{"LEVEL": "1.10", "DEBUG": "no", "EMPTY": ""}, own.Env)
			assert.Equal(t, []spec.File{
				{From: s.Path, To: "/etc/sample.yaml", Mode: new(fs.FileMode(0o640)), Owner: "agent"},
				{Content: []byte("two\nlines\n"), To: "/etc/motd"},
			}, own.Files)
			assert.Equal(t, spec.Step{Command: "echo one\necho two\n"}, own.Run[0])
			assert.Equal(t, "/run/secrets/token.txt", own.Run[1].Secrets[1].To)
			assert.Equal(t, filepath.Join(filepath.Dir(s.Path), "token.txt"), own.Run[1].Secrets[1].File)
		})
	}
}

func TestExtends(t *testing.T) {
	s, err := load(t,
		"my.yaml", "extends: team/my.yaml\nlabels: {b: child}\npolicy: {git: {protected: [refs/heads/b]}, egress: {allow: [b.example.com:443]}}",
		"team/my.yaml", "extends: seat\nbase: oci:base:tag\nuser: 5\nlabels: {a: parent, b: parent}\n"+
			"policy: {git: {protected: [refs/heads/a], lanes: [refs/heads/x/*], real: /bin/git}, egress: {allow: [a.example.com:443]}}")
	require.NoError(t, err)
	var names []string
	for _, stage := range s.Stages {
		names = append(names, stage.Name)
	}
	assert.Equal(t, []string{"common", "seat", "my", "my+"}, names)
	assert.Equal(t, "oci:"+filepath.Dir(s.Path)+"/team/base:tag", s.Base)
	assert.Equal(t, "oci:base:tag", s.BaseAsWritten)
	assert.Equal(t, "5", s.User)
	assert.Equal(t, []string{"bash"}, s.Command)
	assert.Equal(t, map[string]string{"a": "parent", "b": "child"}, s.Labels)
	assert.Equal(t, []string{"refs/heads/a", "refs/heads/b"}, s.Policy.Git.Protected, "a child can't unprotect a ref")
	assert.Equal(t, []string{"refs/heads/x/*"}, s.Policy.Git.Lanes)
	assert.Equal(t, []string{"b.example.com:443"}, s.Policy.Egress.Allow)
	assert.True(t, s.Policy.NamesRealGit)
}

func TestAPolicySetThroughAMergeKeyCounts(t *testing.T) {
	s, err := load(t, "my.yaml", "extends: sandbox\n<<: {policy: {git: {lanes: [refs/heads/mine/*]}}}\n")
	require.NoError(t, err)
	assert.Equal(t, []string{"refs/heads/mine/*"}, s.Policy.Git.Lanes)
}

func TestMistakesGetALineAndARemedy(t *testing.T) {
	for text, want := range map[string]string{
		"pakages: [jq]":           `:2: unknown key "pakages"; did you mean "packages"?`,
		"version: 2\nnew_key: x":  ":2: version: this imgtool reads version 1",
		"extends: sandbx":         `did you mean the built-in "sandbox"?`,
		"extends: other":          `did you mean "other.yaml"?`,
		"extends: other.yaml":     "other.yaml:1: extends: my.yaml leads back to this file",
		"packages: jq":            ":2: packages: found one value where a list belongs",
		"packages:\n- jq\n- Make": `:4: packages.1: "Make" is not a Debian package's name; did you mean "make"?`,
		"packages: [jq make]":     "give each package an entry of its own",
		"packages: [--purge]":     "write NAME or NAME=VERSION",
		"packages: [git-]":        "is not a Debian package's name",
		"env: [A=b]":              ":2: env: found a list where a map belongs",
		"env: {A=b}":              `"A=b" is not a variable's name`,
		"user: root":              ":2: user: the command never runs as root",
		"user: '00:5'":            "never runs as root",
		"user: a b":               "write NAME, UID or UID:GID",
		"user: 5\npolicy: {launch: {user: '6:6'}}": ":3: policy.launch.user: the spec's user already says",
		"command: []":                                  ":2: command: it names no program",
		"command: ''":                                  ":2: command: it names no program",
		"command: [ls, ~]":                             ":2: command: YAML drops an entry",
		"files: [a:/b]":                                "KEY: VALUE, with keys from content, from, ignore, mode, owner, to",
		"run: [{command: x, secrets: [A]}]":            "with keys from env, file, to",
		"env:\u00a0\n  A: b":                           "no-break space",
		"command: {a: b}":                              ":2: command: write a list",
		"labels: {dev.deny-gate.layer: x}":             "are imgtool's",
		"policy: {git: {lanes: [wip/*]}}":              ":2: policy.git.lanes.0: ",
		"policy: {git: {lane: []}}":                    `did you mean "lanes"?`,
		"run: [[a, b]]":                                ":2: run: a step is a line for the shell",
		"run:\n- ! grep x y":                           "YAML takes a leading ! as a tag",
		"run:\n- echo a: b":                            `:3: run.0: unknown key "echo a"`,
		"run: [{user: agent}]":                         "run.0: this step has no command",
		"run: [{command: x, cache: [/a]}]":             `did you mean "caches"?`,
		"run: [{command: x, caches: [~/.npm]}]":        "run.0.caches.0: \"~/.npm\" is not an absolute path",
		"run: [{command: x, secrets: [{}]}]":           "write file: PATH or env: NAME",
		"run: [{command: x, secrets: [{env: $A}]}]":    "write the name alone",
		"files: [{from: absent, to: /a}]":              "relative to the spec's folder",
		"files: [{content: x}]":                        "add to:",
		"files: [{content: x, to: a}]":                 "is not an absolute path",
		"files: [{content: x, to: /a/}]":               "add the file's name",
		"files: [{content: x, to: /a, mode: rwx}]":     "write it in octal",
		"files: [{content: x, to: /a, mode: 4755}]":    "write 0755",
		"files: [{from: ., to: /a, mode: 644}]":        "keep their own modes",
		"files: [{content: x, to: /opt//deny-gate/x}]": "is the gate's",
		"ca_certificates: [other.yaml]":                ":2: ca_certificates.0: ",
	} {
		_, err := load(t, "my.yaml", "# a comment\n"+text+"\n", "other.yaml", "extends: my.yaml")
		assert.ErrorContains(t, err, want, text)
	}
	_, err := load(t, "my.yaml", "# nothing\n")
	assert.ErrorContains(t, err, "the spec is empty")
}

func TestTheFirstLineIsNamedToo(t *testing.T) {
	for _, text := range []string{"```yaml\nuser: 5\n```", "\tuser: 5", "user: a: b", `user: "\q"`, "user: *"} {
		_, err := load(t, "my.yaml", text)
		assert.ErrorContains(t, err, "my.yaml:1: ", text)
	}
}

func TestFilesCannotCopyASecret(t *testing.T) {
	const step = "\nrun: [{command: x, secrets: [{file: keys/token}]}]"
	for from, copied := range map[string]bool{".": true, "keys": true, "keys/token": true, "keys/token.pub": false, "key": false} {
		files := "files: [{from: " + from + ", to: /app}]"
		for _, pair := range [][2]string{{files, step}, {step, files}} {
			_, err := load(t, "my.yaml", "extends: parent.yaml\n"+pair[0], "parent.yaml", pair[1], "keys/token", "a", "keys/token.pub", "b", "key/c", "c")
			if copied {
				assert.ErrorContains(t, err, "run.0.secrets.0: files copies this secret into the image", from)
			} else {
				assert.NoError(t, err, from)
			}
		}
	}
}

func TestCertificatesHoweverTheyAreSaved(t *testing.T) {
	server := httptest.NewTLSServer(nil)
	server.Close()
	der := server.Certificate().Raw
	text := string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}))
	forms := savedAs(t, text)
	forms["DER"], forms["twice, with notes"] = string(der), "subject=example\n"+text+"\n# again\n"+text
	for name, saved := range forms {
		s, err := load(t, "my.yaml", "ca_certificates: [ca.crt]", "ca.crt", saved)
		require.NoError(t, err, name)
		assert.Equal(t, [][]byte{[]byte(text)}, s.Certificates, name)
	}
	_, err := load(t, "my.yaml", "ca_certificates: [ca.crt]", "ca.crt", text+strings.ReplaceAll(text, "CERTIFICATE", "EC PRIVATE KEY"))
	require.ErrorContains(t, err, "holds a private key")
	_, err = load(t, "my.yaml", "ca_certificates: [ca.crt]", "ca.crt", text+text[:200])
	assert.ErrorContains(t, err, "whole certificates")
}

func TestExamplesLoad(t *testing.T) {
	paths, err := filepath.Glob("../../examples/*.yaml")
	require.NoError(t, err)
	require.NotEmpty(t, paths)
	for _, path := range paths {
		_, err := spec.Load(path, os.DirFS("../.."))
		assert.NoError(t, err)
	}
}

func TestAFileWinsOverAnAgentsSpec(t *testing.T) {
	s, err := load(t, "my.yaml", "extends: claude", "claude", "extends: seat\ncommand: [mine]", "seat", "broken")
	require.NoError(t, err)
	assert.Equal(t, []string{"mine"}, s.Command)

	s, err = load(t, "claude.yaml", "extends: claude\npolicy: {agent: claude}", "claude/notes.txt", "")
	require.NoError(t, err)
	assert.Equal(t, []string{"claude"}, s.Command)
	assert.Empty(t, s.Policy.Agent)
	assert.Empty(t, s.Policy.Services)
}

// Only such steps trust a company's certificates, without which npm can't download behind its proxy.
func TestAnAgentsStepsCountAsTheUsers(t *testing.T) {
	s, err := spec.Load("codex", os.DirFS("../.."))
	require.NoError(t, err)
	require.Len(t, s.Stages, 3)
	assert.True(t, s.Stages[1].BuiltIn)
	assert.False(t, s.Stages[2].BuiltIn)
}

func TestAFoldersIgnoreFile(t *testing.T) {
	const secret = "\nrun: [{command: x, secrets: [{file: keys/token}]}]"
	files := func(spec string) []string {
		return []string{"my.yaml", spec, ".dockerignore", "docker", ".imgtoolignore", "keys", "keys/token", ""}
	}
	s, err := load(t, files("files: [{from: ., to: /a}]"+secret)...)
	require.NoError(t, err, "the secret is not copied")
	assert.EqualValues(t, []string{"keys"}, s.Stages[1].Files[0].Ignore)

	for spec, want := range map[string]string{
		"files: [{from: ., to: /a, ignore: .dockerignore}]" + secret: "copies this secret",
		"files: [{from: ., to: /a, ignore: absent}]":                 "my.yaml:1: files.0.ignore: open",
		"files: [{from: my.yaml, to: /a, ignore: .dockerignore}]":    "only a folder",
	} {
		_, err := load(t, files(spec)...)
		assert.ErrorContains(t, err, want)
	}
}

func TestADockerfileAsTheBase(t *testing.T) {
	for base, isDockerfile := range map[string]bool{"sub/Dockerfile.dev": true, "{dockerfile: sub/Dockerfile.dev}": true, "example.com/team/dockerfile": false} {
		s, err := load(t, "my.yaml", "base: "+base, "sub/Dockerfile.dev", "FROM a")
		require.NoError(t, err)
		if assert.Equal(t, isDockerfile, s.Dockerfile != nil, base) && isDockerfile {
			assert.Equal(t, "sub", filepath.Base(s.Dockerfile.Context))
		}
	}
	for base, want := range map[string]string{
		"Dockerfile": "my.yaml:1: base: open", "{target: a}": "names no Dockerfile", "{dockerfile: a, traget: b}": `"target"`, "[a]": "base",
	} {
		_, err := load(t, "my.yaml", "base: "+base)
		assert.ErrorContains(t, err, want)
	}
}
