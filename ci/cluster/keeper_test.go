//go:build cluster

package cluster

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/ci/testgitea"
	"github.com/imgtool/imgtool/ci/testimage"
	"github.com/imgtool/imgtool/ci/upstream"
)

// cloneAndCommit is the start of a script, for the repository at $URL.
const cloneAndCommit = `cd /sandbox/workspaces && git clone -q "$URL" app && cd app && echo $RANDOM >new && git add new &&
	git -c user.name=A -c user.email=a@example.com commit -qm new && `

// withUpstream returns a git host, and the flags of a run that may push to its repository app.
func (f *fixture) withUpstream() (*upstream.Host, []string) {
	forge := upstream.Start(f)
	forge.Create(f, "app")
	url := expose(f, forge.HTTP("app"))
	f.env = append(f.env, "GIT_TOKEN="+upstream.Password)
	f.write("policy.yaml", fmt.Sprintf(`git: {lanes: ["refs/heads/wip/{run}/*", refs/heads/wip/shared/*]}
repositories: [{url: %q, credential: {env: GIT_TOKEN}, ca_file: %q}]`, url, certificate))
	return forge, []string{"--policy=policy.yaml", "--env=URL=" + url}
}

func onlyALanePushArrives(f *fixture) {
	forge, flags := f.withUpstream()
	main := forge.Ref(f, "app", "refs/heads/main")
	r := f.imgtool(runs(cloneAndCommit+`git push -q origin HEAD:wip/shared/a && git rev-parse HEAD
		git push origin HEAD:wip/other; echo $?
		/usr/bin/git push origin HEAD:main`, append(flags, "--audit=audit.jsonl")...)...)
	assert.Equal(f, 1, r.code, r.stderr)
	assert.Equal(f, forge.Ref(f, "app", "refs/heads/wip/shared/a")+"\n86\n", r.stdout)
	assert.Equal(f, main, forge.Ref(f, "app", "refs/heads/main"))
	assert.Regexp(f, `deny-gate-keeper: push refused .*push-protected`, r.stderr)

	f.passes("audit", "verify", "audit.jsonl")
	summary := f.passes("audit", "show", "audit.jsonl", "--summary")
	for _, line := range []string{"1 launch, exit code 1", "refs/heads/wip/shared/a", "[push-lane]", "[push-protected]"} {
		assert.Contains(f, summary, line)
	}
}

func theAgentReachesOnlyItsKeeper(f *fixture) {
	var requests atomic.Int32
	beside := serve(f, http.HandlerFunc(func(http.ResponseWriter, *http.Request) { requests.Add(1) }))
	_, flags := f.withUpstream()
	const keeperImage = host + ":5000/keeper"
	push(f, keeperImage, testimage.Gated(f))
	f.passes(runs("sleep 600", append(flags, "--name=other", "-d", "--keeper-image="+keeperImage)...)...)
	digest, err := testimage.Gated(f).Digest()
	require.NoError(f, err)
	assert.Equal(f, fmt.Sprintf("%s:5000/agent@%s %s@%[2]s", host, digest, keeperImage), f.kubectl("get", "pods", "-o", "jsonpath={..spec.containers[0].image}"))
	// The control: a pod that no policy closes does reach the server.
	f.kubectl("exec", "imgtool-keeper-other", "--", "curl", "-sSk", beside)
	require.EqualValues(f, 1, requests.Swap(0))

	other := strings.Fields(f.kubectl("get", "pod/imgtool-keeper-other", "service/imgtool-keeper-other", "-o", "jsonpath={..status.podIP} {..spec.clusterIP}"))
	require.Len(f, other, 2)
	assert.Equal(f, "open\n"+strings.Repeat("closed\n", 4)+"403\n", f.passes(runs(fmt.Sprintf(`
		for target in "${SANDBOX_KEEPER//[][]/}" %s %s:8686 %s:8686 %s:6443; do
			timeout 3 bash -c ": </dev/tcp/${target/://}" 2>/dev/null && echo open || echo closed
		done
		curl -sk -w '%%{http_connect}\n' %s; true`, strings.TrimPrefix(beside, "https://"), other[0], other[1], host, beside))...))
	assert.Zero(f, requests.Load())

	// The credential is in the keeper's pod alone, and in no pod's spec.
	assert.Contains(f, f.kubectl("exec", "imgtool-keeper-other", "--", "sh", "-c", "cat /etc/keeper/secrets/*"), upstream.Password)
	seen := f.passes("exec", "other", "--", "sh", "-c", "cat /proc/[0-9]*/environ; find /etc /run /tmp /home /sandbox -type f | xargs cat; mount")
	assert.Contains(f, seen, "SANDBOX_KEEPER=")
	assert.NotContains(f, seen, "serviceaccount")
	assert.NotContains(f, seen+f.kubectl("get", "jobs,pods,configmaps", "-o", "yaml"), upstream.Password)
	f.refuses(f.imgtool("exec", "-e", "GIT_TOKEN", "other", "true"), "holds a credential")
	f.passes("rm", "-f", "other")
}

func servicesAndPullRequestsWork(f *fixture) {
	gitea := testgitea.Start(f, "")
	name, token := gitea.Create(f), gitea.Token(f, "write:repository", "write:issue")
	url := expose(f, gitea.URL) + "/" + name + ".git"
	api := serve(f, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.WriteString(w, fmt.Sprintln(r.Header.Get("x-api-key") == "a-made-up-key"))
	}))
	f.write("token.txt", "\ufeff"+token+"\r\n")
	f.write("policy.yaml", fmt.Sprintf(`
repositories: [{url: %q, forge: gitea, credential: {file: token.txt}, ca_file: %q}]
services: [{url: %q, header: x-api-key, placeholder: KEY, credential: {command: [echo, a-made-up-key]}, ca_file: %[2]q}]
egress: {allow: ["allowed.example.com:443"]}`, url, certificate, api))
	out := f.passes(runs(cloneAndCommit+`git push -q origin HEAD:wip/fix && deny-gate pr create --head wip/fix --title Fix &&
		curl -sS `+api+`/v1 && echo "$KEY" && nslookup -type=a allowed.example.com`, "--policy=policy.yaml", "--env=URL="+url)...)
	assert.Contains(f, out, "/pulls/1\ntrue\nheld-by-the-deny-gate-keeper\n")
	assert.Contains(f, out, "127.86.")
	var pull struct{ Title string }
	gitea.API(f, http.MethodGet, "/repos/"+name+"/pulls/1", nil, &pull)
	assert.Equal(f, "Fix", pull.Title)
}

func twentyRunAtOnce(f *fixture) {
	const count = 20
	forge, flags := f.withUpstream()
	// Each run waits here until all have come.
	var arrived sync.WaitGroup
	arrived.Add(count)
	barrier := serve(f, http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		arrived.Done()
		arrived.Wait()
	}))
	policy, err := os.ReadFile(filepath.Join(f.dir, "policy.yaml"))
	require.NoError(f, err)
	f.write("policy.yaml", fmt.Sprintf("%s\negress: {allow: [%q]}", policy, strings.TrimPrefix(barrier, "https://")))
	var all sync.WaitGroup
	for i := range count {
		cmd := f.command(runs(fmt.Sprintf("curl -sSk -m 300 %s && %s git push -q origin HEAD:wip/shared/%d", barrier, cloneAndCommit, i),
			append(flags, "--audit=audit.jsonl")...)...)
		all.Go(func() {
			r := finish(cmd)
			assert.Zero(f, r.code, r.stderr)
		})
	}
	all.Wait()
	assert.Len(f, strings.Fields(forge.Ref(f, "app", "refs/heads/wip/shared/")), count)
	f.passes("audit", "verify", "audit.jsonl")
	assert.Equal(f, count, strings.Count(f.passes("audit", "show", "audit.jsonl", "--summary"), "1 launch, exit code 0"))
}

func printedManifestsWork(f *fixture) {
	forge, flags := f.withUpstream()
	f.env = append(f.env, "OWN=my own")
	manifests := f.passes(runs(cloneAndCommit+`[ "${OWN#my }" = own ] && git push origin HEAD:wip/own/a`, append(flags, "--name=own", "--dry-run", "--env=OWN", "--namespace="+f.namespace)...)...)
	assert.NotContains(f, manifests, "my own")
	assert.Contains(f, manifests, "namespace: "+f.namespace)
	assert.NotContains(f, manifests, upstream.Password)
	assert.Empty(f, f.objects())

	var script string
	for _, line := range regexp.MustCompile(`(?m)^#   (.*)`).FindAllStringSubmatch(manifests, -1) {
		script += line[1] + "\n"
	}
	secrets := exec.Command("bash", "-ec", script)
	secrets.Env = append(os.Environ(), f.env...)
	f.succeeds(finish(secrets))
	f.apply(manifests)
	f.kubectl("wait", "job/imgtool-agent-own", "--for=condition=Complete", "--timeout=2m")
	assert.NotEmpty(f, forge.Ref(f, "app", "refs/heads/wip/own/a"))

	records := regexp.MustCompile(`(?m)^\{.*\n`).FindAllString(f.kubectl("logs", "imgtool-keeper-own"), -1)
	f.write("audit.jsonl", strings.Join(records, ""))
	f.passes("audit", "verify", "audit.jsonl")
	assert.Contains(f, f.passes("audit", "show", "audit.jsonl", "--run=own"), "push accepted")
	f.kubectl("delete", "-f", f.write("run.yaml", manifests))
}

func eachNodeGivesAReceipt(f *fixture) {
	f.write("policy.yaml", "git: {protected_paths: [ci/**]}\nfiles: {writable: [/sandbox/workspaces, /tmp]}\negress: {allow: [www.example.com:443]}")
	prove := []string{"prove", image, "--engine=kubernetes", "--receipts=receipts", "--policy=policy.yaml"}
	f.apply(`{apiVersion: v1, kind: Node, metadata: {name: node3}}`)
	defer f.kubectl("delete", "node", "node3")
	f.kubectl("cordon", "node2")
	defer f.kubectl("uncordon", "node2")
	r := f.imgtool(prove...)
	assert.Equal(f, 1, r.code, r.stderr)
	assert.Regexp(f, `node1: all \d+ proofs pass.*\nnode2: all \d+ proofs pass.*\n.*the node is not ready\n.*\n1 of 3 nodes gave no passing receipt: node3\n`, r.stdout)

	table := f.passes("receipts", "receipts", "--boxes=node1,node2", "--image")
	assert.Contains(f, table, "CLEARED: 2 of 2")
	assert.Contains(f, table, "come from one machine")
	receipt, err := os.ReadFile(filepath.Join(f.dir, "receipts/node2.json"))
	require.NoError(f, err)
	for _, text := range []string{`"closed_by": "networkpolicy"`, `"direct:push-protected`, `"secret:hidden"`, `"id": "files"`, `"engine": "kubernetes v1.`} {
		assert.Contains(f, string(receipt), text)
	}
	assert.Equal(f, 1, f.imgtool("receipts", "receipts", "--boxes=node1,node2,node3").code)
	assert.Regexp(f, `^node2: all \d+ proofs pass.*\n$`, f.passes(append(prove, "--node-selector=kubernetes.io/hostname=node2")...))
}
