package main_test

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/gofrs/flock"
	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/ci/testimage"
	"github.com/imgtool/imgtool/ci/upstream"
	"github.com/imgtool/imgtool/run"
	"github.com/imgtool/imgtool/shim/policy"
)

func (h *runHost) daemonPID() int {
	var status struct{ Daemon run.DaemonStatus }
	require.NoError(h, json.Unmarshal([]byte(h.says(0, "daemon", "status", "--format", "json")), &status))
	return status.Daemon.PID
}

func (h *runHost) killDaemon() {
	require.NoError(h, syscall.Kill(h.daemonPID(), syscall.SIGKILL))
	h.eventually("the daemon ends", func() bool { return !h.isLocked("daemon") })
}

func (h *runHost) isLocked(folder string) bool {
	lock := flock.New(h.home+"/imgtool/"+folder, flock.SetFlag(os.O_RDONLY))
	defer lock.Close()
	free, err := lock.TryRLock()
	require.NoError(h, err)
	return !free
}

func runDaemonKilled(h *runHost) {
	host, url := h.repository("")
	h.sh("mkdir signs")
	await := func(sign string) string { return "until [ -e /signs/" + sign + " ]; do sleep 0.05; done; " }
	cmd := h.script(`git clone -q `+url+`; cd app; git commit -q --allow-empty -m work; echo cloned
		`+await("down")+`if git push -q origin HEAD:refs/heads/wip/down; then exit 1; fi; exits 86 git push origin HEAD:refs/heads/main; echo refused
		`+await("up")+`git push -q origin HEAD:refs/heads/wip/up; echo pushed
		`+await("end")+`exit 3`, "--name", "a", "--policy", "policy.yaml", "-v", "signs:/signs:ro")
	output, err := cmd.StdoutPipe()
	require.NoError(h, err)
	require.NoError(h, cmd.Start())
	until := h.watch(cmd, output)
	until("cloned\n")
	token := h.sh("cat " + h.home + "/imgtool/daemon/token")
	require.Equal(h, "600 700 700", h.sh("cd "+h.home+"/imgtool; stat -c %a daemon/token daemon runs/a | xargs"))
	require.NotContains(h, h.sh(fmt.Sprintf("tr '\\0' ' ' </proc/%d/environ", h.daemonPID())), upstream.Password)

	h.killDaemon()
	h.write("signs/down", "")
	until("refused\n")
	require.Equal(h, "running", h.status("a").State, "a new daemon knows the run")
	require.NotEqual(h, token, h.sh("cat "+h.home+"/imgtool/daemon/token"))
	h.write("signs/up", "")
	until("pushed\n")
	require.NotEmpty(h, host.Ref(h, "acme/app", "refs/heads/wip/up"))
	require.Empty(h, host.Ref(h, "acme/app", "refs/heads/wip/down"))

	h.killDaemon()
	h.write("signs/end", "")
	h.ends(cmd, 3)
	require.Equal(h, new(3), h.status("a").ExitCode)
	log := h.says(0, "audit", "show", "--run", "a", "--format", "json")
	require.Regexp(h, `(?s)"denial".*"HEAD:refs/heads/main".*"end".*"exit_code": ?3`, log)
	require.Contains(h, log, "sha256:"+h.sh("sha256sum policy.yaml")[:64])
	h.says(0, "audit", "verify")
	require.Empty(h, h.sh("grep -rlF '"+upstream.Password+"' "+h.home+" || true"), "no credential is in the state")
}

// runReboot kills all that a power cut would.
func runReboot(h *runHost) {
	h.idle("a")
	h.in("a", "echo home >~/file; echo work >file")
	h.killDaemon()
	supervisor, err := strconv.Atoi(h.sh(`for p in /proc/[0-9]*; do
		[ "$(readlink $p/fd/3)" != "` + h.home + `/imgtool/runs/a" ] || echo ${p#/proc/}; done`))
	require.NoError(h, err)
	require.NoError(h, syscall.Kill(supervisor, syscall.SIGSTOP))
	h.sh(fmt.Sprintf("kill -9 $(cat /proc/%d/task/*/children) %[1]d", supervisor))
	h.eventually("the run ends", func() bool { return h.status("a").State == "exited" })
	require.Nil(h, h.status("a").ExitCode)
	require.Contains(h, h.says(0, "audit", "show"), "supervisor was killed")
	h.sh("rm -r " + h.tmp + "/imgtool-run-*")
	h.says(0, "stop", "a")
	// The kernel names a mount's source from the root of its file system.
	source := filepath.Base(filepath.Dir(h.home)) + "/" + filepath.Base(h.home)
	h.eventually("no container is left", func() bool { return h.sh("grep -lF "+source+" /proc/[0-9]*/mountinfo || true") == "" })

	h.says(0, "start", "a")
	require.Equal(h, "home\nwork\n", h.in("a", "cat ~/file file"))
}

func runNoFallback(h *runHost) {
	refused := func(cmd *exec.Cmd, says string) {
		h.Helper()
		stdout, stderr := h.finish(cmd, 2)
		require.Empty(h, stdout)
		require.Contains(h, stderr, says)
		require.NoDirExists(h, h.home+"/imgtool/runs/new")
	}
	named := func() *exec.Cmd { return h.command("--name", "new", "--", "echo", "ran") }
	h.bash("true")
	require.NoDirExists(h, h.home+"/imgtool/daemon", "an unnamed run needs none")
	require.Contains(h, h.says(1, "daemon", "status"), "not running")
	h.finish(h.through(h.tool("ps"), "bash", "-c", `timeout 60 cat < <("$@" 5>&1)`, "bash"), 0) // the daemon keeps no pipe open
	h.idle("old")

	folder := h.home + "/imgtool/daemon"
	h.sh("cd " + folder + "; mv token right; echo wrong >token")
	refused(named(), "refuses the token")
	h.sh("cd " + folder + "; mv right token; mv socket hidden")
	refused(named(), "unreachable")
	h.sh("cd " + folder + "; mv hidden socket")

	// One more byte makes another build.
	h.sh("mkdir bin; cp " + h.imgtool + "* bin; echo >>bin/imgtool")
	h.imgtool = h.dir + "/bin/imgtool"
	refused(named(), "another version")
	require.Contains(h, h.says(0, "daemon", "stop"), "go on")
	require.Equal(h, "upgraded\n", h.in("old", "echo upgraded"))
}

func runLimitOnRuns(h *runHost) {
	h.sh("mkdir -p " + h.home + "/imgtool; echo 'max_runs: 2' >" + h.home + "/imgtool/daemon.yaml")
	var all sync.WaitGroup
	var started, limited atomic.Int32
	for i := range 5 {
		all.Go(func() {
			out, err := h.command("--name", fmt.Sprint("run", i), "-d", "--", "sleep", "600").CombinedOutput()
			switch {
			case err == nil:
				started.Add(1)
			case strings.Contains(string(out), "raise max_runs"):
				limited.Add(1)
			default:
				h.Errorf("%s", out)
			}
		})
	}
	all.Wait()
	require.Equal(h, []int32{2, 3}, []int32{started.Load(), limited.Load()})
	names := strings.Fields(h.says(0, "ps", "-aq"))
	require.Len(h, names, 2)
	require.Equal(h, 2, strings.Count(h.says(0, "audit", "show", "--kind", "launch"), "\n"))
	h.says(0, "stop", names[0])
	h.idle("next")
	require.Contains(h, h.says(2, "start", names[0]), "raise max_runs")
}

func runBrokenChain(h *runHost) {
	h.idle("a")
	h.sh("sed -i s/sleep/sheep/ " + h.home + "/imgtool/audit/audit.jsonl")
	_, stderr := h.finish(h.command("--name", "b", "--", "true"), 2)
	require.Contains(h, stderr, "broken")
	h.says(2, "exec", "a", "true")
	h.says(2, "allow", "a", "example.com:443")
	h.says(1, "daemon", "status")
	require.Contains(h, h.says(0, "ps"), "broken")
	h.says(1, "audit", "verify")
	require.Contains(h, h.says(0, "audit", "show"), "BROKEN")
	h.says(0, "stop", "a")
	require.Equal(h, new(143), h.status("a").ExitCode)

	h.says(0, "rm", "a")
	h.sh("mv " + h.home + "/imgtool/audit evidence")
	h.idle("a")
	require.Regexp(h, `(?s)exec failed.*answer failed.* end .*launch`, h.says(0, "audit", "show"), "they have waited for a log")
	require.Nil(h, h.status("a").ExitCode)
}

func runFullDisk(h *runHost) {
	h.sh("mount -t tmpfs -o size=1m tmpfs " + h.home)
	h.Cleanup(func() { h.sh("umount -l " + h.home) })
	h.idle("a")
	h.idle("b")
	h.in("b", "head -c 100000 /dev/zero >file")
	// The log's last page is filled too.
	h.sh("cat /dev/zero >" + h.home + "/filler || true")
	h.eventually("the log is full", func() bool { return h.tool("exec", "a", "true").Run() != nil })
	h.says(0, "daemon", "stop")
	h.says(0, "stop", "a")
	require.Equal(h, new(143), h.status("a").ExitCode)
	h.says(0, "rm", "--force", "b")
	require.Contains(h, h.says(0, "ps", "-a")+h.says(0, "audit", "show", "--run", "a", "--format", "json"), `"exit_code":143`)
}

func runSaveKeepsTheImagesHosts(h *runHost) {
	baked := policy.Default()
	baked.Egress.Allow = []string{"packages.example.com:443"}
	h.image = runSave(h.T, testimage.WithPolicy(h, baked))
	h.write("policy.yaml", "version: 1\n")
	h.idle("a", "--policy", "policy.yaml")
	h.says(0, "stop", "a")
	h.says(0, "allow", "a", "example.com:443", "--save")
	require.Regexp(h, `packages.example.com:443"\s+- "example.com:443`, h.read("policy.yaml"))
}

func runRequests(h *runHost) {
	wanted, unwanted := fmt.Sprint("127.0.0.1:", runServe(h, "wanted")), fmt.Sprint("127.0.0.1:", runServe(h, "unwanted"))
	h.write("policy.yaml", "# Mine.\negress:\n  allow: [] # none yet\n")
	h.idle("a", "--policy", "policy.yaml")
	curl := func(address string) string { return "curl -fs --noproxy none http://" + address + ";" }
	h.in("a", "exits 22 "+curl(wanted)+"exits 22 "+curl(wanted)+"exits 22 "+curl(unwanted)+"git init -q .; exits 86 git push . HEAD:refs/heads/main")
	h.killDaemon()
	require.Regexp(h, `^RUN .*\na +`+wanted+` \(PRIVATE\) .*\na +`+unwanted+` \(PRIVATE\) +1 .*\n$`, h.says(0, "requests"))

	require.Contains(h, h.says(2, "allow", "a", "*.example.com:443"), "example.com")
	require.Contains(h, h.says(0, "allow", "a", wanted), "private address")
	h.says(0, "deny", "a", unwanted)
	require.Equal(h, "wanted", h.in("a", curl(wanted)+"exits 22 "+curl(unwanted)))
	require.Zero(h, h.status("a").Waiting)
	h.says(0, "stop", "a")
	h.says(0, "start", "a")
	require.Equal(h, "wanted", h.in("a", curl(wanted)), "an answer lasts as long as the run")

	h.says(0, "allow", "a", unwanted, "--save")
	require.Equal(h, "unwanted", h.in("a", curl(unwanted)))
	require.Regexp(h, `# Mine.\negress:\n  allow: \[.?`+unwanted+`.?\] # none yet\n`, h.read("policy.yaml"))
	require.Equal(h, 3, strings.Count(h.says(0, "audit", "show", "--kind", "answer"), "\n"))
}
