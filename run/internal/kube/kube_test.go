package kube

import (
	"bytes"
	"encoding/json"
	"errors"
	"os"
	"path"
	"path/filepath"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/shim/policyfile"
)

func loadPolicy(t *testing.T, text string) *policyfile.File {
	t.Helper()
	name := filepath.Join(t.TempDir(), "policy.yaml")
	require.NoError(t, os.WriteFile(name, []byte(text), 0o600))
	file, err := policyfile.Load(name)
	require.NoError(t, err, text)
	return file
}

func TestTheKeeperGetsTheSamePolicyWithEachSecretInItsFolder(t *testing.T) {
	home := t.TempDir()
	t.Setenv("HOME", home)
	t.Setenv("ANTHROPIC_API_KEY", "model key")
	require.NoError(t, os.Mkdir(filepath.Join(home, ".ssh"), 0o700))
	for _, name := range []string{"id", "id-cert.pub", ".ssh/known_hosts", "app.pem", "ca.pem"} {
		require.NoError(t, os.WriteFile(filepath.Join(home, name), []byte(name), 0o600))
	}
	const text = `
agent: claude
git: {lanes: [], protected_paths: [ci/**]}
files: {writable: [/tmp]}
egress: {allow: ["*.example.org:443"]}
repositories:
  - {url: "git@git.example.com:acme/lib.git", credential: {ssh_key: ~/id}}
  - {url: https://git.example.com/acme/app.git, forge: github, credential: {github_app: {id: 012, key: ~/app.pem}}}
services:
  - {url: https://api.example.com/v1/, methods: [GET], credential: {command: [echo, printed], username: me}, ca_file: ~/ca.pem}`
	own := loadPolicy(t, text)
	written, all, err := forKeeper(*own)
	require.NoError(t, err)
	assert.Equal(t, loadPolicy(t, text), own)
	data, err := all.read(t.Context(), "token")
	require.NoError(t, err)
	holds := func(name string) string {
		assert.Equal(t, secretFolder, path.Dir(name))
		return string(data[path.Base(name)])
	}

	moved := loadPolicy(t, written)
	assert.Equal(t, own.Policy, moved.Policy)
	ssh, app, api, model := moved.Repositories[0], moved.Repositories[1], moved.Services[0], moved.Services[1]
	assert.Equal(t, "id\n", holds(ssh.Credential.SSHKey))
	assert.Equal(t, "id-cert.pub\n", holds(ssh.Credential.SSHKey+"-cert.pub"))
	assert.Equal(t, ".ssh/known_hosts\n", holds(ssh.KnownHosts))
	assert.Equal(t, "app.pem\n", holds(app.Credential.GitHubApp.Key))
	assert.Equal(t, []string{"012", own.Repositories[1].API}, []string{app.Credential.GitHubApp.ID, app.API})
	assert.Equal(t, "printed\n\n", holds(api.Credential.File))
	assert.Equal(t, "ca.pem\n", holds(api.CAFile))
	assert.Equal(t, []string{"GET"}, api.Methods)
	assert.Equal(t, "model key\n", holds(model.Credential.File))
	assert.Len(t, moved.Services, len(own.Services))
	assert.Nil(t, model.Methods)

	_, _, err = forKeeper(*loadPolicy(t, `repositories: [{url: "git@git.example.com:acme/lib.git"}]`))
	assert.ErrorContains(t, err, "can't reach your ssh agent")
}

func TestWhichSelectorsTakeInTheAgent(t *testing.T) {
	labels := (&manifests{name: "fix"}).labels(agentRole)
	expression := func(key, operator, value string) string {
		return `{"matchExpressions": [{"key": "` + key + `", "operator": "` + operator + `", "values": ["` + value + `"]}]}`
	}
	for text, want := range map[string]bool{
		`{}`: true, `{"matchLabels": {"dev.deny-gate.role": "agent"}}`: true, `{"matchLabels": {"app": ""}}`: false,
		`{"matchLabels": {"dev.deny-gate.role": "keeper"}}`: false,
		expression(roleLabel, "In", "agent"):                true, expression(roleLabel, "NotIn", "agent"): false,
		expression("app", "In", ""): false, expression("app", "NotIn", "web"): true,
		expression(runLabel, "Exists", ""): true, expression("app", "Exists", ""): false,
		expression(runLabel, "DoesNotExist", ""): false, expression("app", "DoesNotExist", ""): true,
		expression("app", "OfALaterKubernetes", ""): true,
	} {
		var s selector
		require.NoError(t, json.Unmarshal([]byte(text), &s))
		assert.Equal(t, want, s.matches(labels), text)
	}
}

// These states are written after the API's documentation. The tests in ci/cluster bring the others about.
func TestWhatANodeDoesToAPodIsNamed(t *testing.T) {
	const container = `"containerStatuses": [{"name": "keeper", "state": `
	for status, want := range map[string]string{
		`"phase": "Failed", "reason": "Evicted", "message": "The node was low on resource: memory."`: "the keeper's pod was evicted: The node was low on resource: memory.",
		`"phase": "Failed", "reason": "OutOfpods", "message": "Pod was rejected"`:                    "the node has refused the keeper's pod: Pod was rejected",
		container + `{"terminated": {"reason": "OOMKilled", "exitCode": 137}}}]`:                     "the keeper's pod ran out of memory",
		container + `{"terminated": {"exitCode": 2, "message": "a warning\nthe cause\n"}}}]`:         "the keeper has exited 2: the cause",
		container + `{"waiting": {"reason": "CreateContainerConfigError", "message": "no user"}}}]`:  "the keeper's container can't start: no user",
		container + `{"waiting": {"reason": "ErrImagePull", "message": "pull QPS exceeded"}}}]`:      "",
	} {
		var all pods
		require.NoError(t, json.Unmarshal([]byte(`{"metadata": {"labels": {"dev.deny-gate.role": "keeper"}}, "status": {`+status+`}}`), &all.keeper))
		if want == "" {
			assert.NoError(t, all.failure())
		} else {
			assert.EqualError(t, all.failure(), want)
		}
	}
}

func TestKubectlsFirstCauseIsTheMessage(t *testing.T) {
	err := explain(errors.New("exit status 1"), `E0102 03:04:05.000000 7 memcache.go:265] "Unhandled Error"
Warning: something else
Error from server (Forbidden): error when creating "STDIN": pods "a" is forbidden
Error from server (Forbidden): pods "b" is forbidden`)
	assert.EqualError(t, err, `pods "a" is forbidden`)
}

func TestCommandsThatFirstMeetARunTogetherStoreItsRecordOnce(t *testing.T) {
	t.Setenv("XDG_STATE_HOME", t.TempDir())
	file := filepath.Join(t.TempDir(), "audit.jsonl")
	var commands sync.WaitGroup
	for range 32 {
		l, err := openLog("fix", file, false, nil)
		require.NoError(t, err)
		commands.Go(func() {
			assert.NoError(t, l.bookmark(bookmark{Name: "fix", UID: "job"}))
			assert.NoError(t, l.add([]byte(`{"seq": 2, "kind": "exec", "outcome": "allowed"}`)))
		})
	}
	commands.Wait()
	text, err := os.ReadFile(file)
	require.NoError(t, err)
	assert.Equal(t, 1, bytes.Count(text, []byte("\n")))
}

// The sample is a bookmark of version 1. Never write it anew.
func TestABookmarkOfVersion1StillOpens(t *testing.T) {
	b, err := readBookmark("testdata/v1.json")
	require.NoError(t, err)
	assert.Equal(t, bookmark{
		Version: 1, Cluster: Cluster{"/home/me/k3s.yaml", "default", "agents"}, Name: "fix", UID: "0b1f7c52-5f0e-4c57-9d0a-3e1f6a2b7c90",
		Audit: "/home/me/audit.jsonl", Records: 12, Ended: true,
	}, b)

	later := filepath.Join(t.TempDir(), "later.json")
	require.NoError(t, os.WriteFile(later, []byte(`{"version": 2}`), 0o600))
	_, err = readBookmark(later)
	assert.ErrorContains(t, err, "upgrade imgtool")
}
