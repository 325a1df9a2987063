package verify_test

import (
	"fmt"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/ci/testimage"
	"github.com/imgtool/imgtool/layers"
	"github.com/imgtool/imgtool/shim/policy"
	"github.com/imgtool/imgtool/verify"
)

const bin = "opt/deny-gate/bin"

func TestALaterLayerCantDefeatTheGate(t *testing.T) {
	for _, c := range []struct{ layers, check, reason string }{
		{"f " + bin + "/git evil", "gate-files", "/git is replaced"},
		{"f /opt//deny-gate/x/../bin/./git evil", "gate-files", "/git is replaced"},
		{"f ../" + bin + "/sandbox-egress-init evil", "gate-files", "init is replaced"},
		{"f " + bin + "/git " + shim + " | f " + bin + "/git evil", "gate-files", "/git is replaced"},
		{"f etc/profile.d/deny-gate.sh", "gate-files", "deny-gate.sh is replaced"},
		{"d " + bin + "/git", "gate-files", "not a regular file"},
		{"h " + bin + "/git " + bin + "/sandbox-egress-init", "gate-files", "disagree"},
		{"f x evil | h " + bin + "/git x", "gate-files", "/git is replaced"},
		{"f " + bin + "/.wh.git", "gate-files", "/git is removed"},
		{"f .wh.opt", "gate-files", "/git is removed"},
		{"d opt | f opt/.wh..wh..opq", "gate-files", "/git is removed"},
		{"f etc/.wh.profile.d", "gate-files", "deny-gate.sh is removed"},
		{"s " + bin + "/git /usr/bin/git", "gate-files", "is a link to /usr/bin/git"},
		{"s " + bin + " /usr/bin", "gate-files", "is a link to /usr/bin"},
		{"s opt home/agent", "gate-files", "/opt is a link"},
		{"f " + bin + "/ssh evil", "gate-files", "/ssh is no part of the gate"},
		{"s " + bin + "/bash /nowhere", "gate-files", "/bash is no part of the gate"},
		{"s x " + bin + " || f x/git evil", "gate-files", "disagree"},
		{"s x " + bin + " || f x/.wh.git", "gate-files", "disagree"},
		{"s x " + bin + " | f x/git evil", "gate-files", "/git is replaced"},
		{"f .wh.opt | d opt", "gate-files", "disagree"},
		{"h home/agent/git uid=1000 " + bin + "/git", "gate-files", "disagree"},
		{"h x mode=0644 " + bin + "/git", "gate-files", "disagree"},
		{"d " + bin + " x:trusted.overlay.opaque=y", "gate-files", "disagree"},
		{"d opt x:user.containers.override_stat=1000:1000:0755", "gate-files", "disagree"},
		{"d opt mode=0700", "gate-files", "/opt is closed to user 1000:1000"},

		{"d " + bin + " mode=0777", "gate-writable", "/bin is writable"},
		{"d opt mode=01777", "gate-writable", "/opt is writable"},
		{"d opt/deny-gate mode=0555 uid=1000", "gate-writable", "/opt/deny-gate is writable"},
		{"d etc mode=0775 gid=1000", "gate-writable", "/etc is writable"},
		{"d etc/profile.d mode=0775 gid=50", "gate-writable", "/etc/profile.d is writable"},
		{"d etc/deny-gate x:system.posix_acl_access=x", "gate-writable", "access control list"},
		{"d opt x:system.posix_acl_access=x || d opt mode=0775", "gate-writable", "access control list"},
		{"d usr x:system.posix_acl_default=x || f usr/git mode=0775 x | d usr | s usr/bin/git ../git", "real-git", "access control list"},
		{"d ./ mode=0777", "gate-writable", "/ is writable"},
		{"f etc/deny-gate/policy.json mode=0666 " + string(policy.Default().Encode()), "gate-writable", "policy.json is writable"},

		{"f etc/deny-gate/policy.json {\"version\":1}", "policy", "and the label"},
		{"f etc/deny-gate/policy.json {", "policy", "is not valid"},
		{"f etc/deny-gate/.wh.policy.json", "policy", "is removed"},
		{"f dev/p " + string(policy.Default().Encode()) + " | s etc/deny-gate/policy.json /dev/p", "policy", "is redirected"},
		{"f etc/deny-gate/policy.json mode=0600 " + string(policy.Default().Encode()), "policy", "is closed"},

		{"f usr/bin/.wh.git", "real-git", "no real git"},
		{"f usr/bin/git", "real-git", "not a program"},
		{"f usr/bin/git mode=0644 x", "real-git", "is closed"},
		{"s usr/bin/git /" + bin + "/git", "real-git", "gate's own"},
		{"f usr/bin/git " + shim, "real-git", "gate's own"},
		{"f usr/bin/git uid=1000 x", "real-git", "/usr/bin/git is writable"},
		{"f home/agent/git x | s usr/bin/git /home/agent/git || d home/agent uid=1000", "real-git", "/home/agent is writable"},
		{"f usr/bin/git " + testimage.Program("arm64", ""), "real-git", "for arm64"},
		{"f bin/git x", "real-git", "disagree"},

		{"s etc/resolv.conf profile.d/deny-gate.sh", "volumes", "covers /etc/profile.d/deny-gate.sh"},
		{"s dev /opt", "volumes", "covers /opt/deny-gate"},

		{"f etc/profile.d/zz.sh export PATH=/usr/bin:$PATH", "login-shell", "zz.sh puts /usr/bin/git ahead"},
		{"f etc/profile.d/zz.sh true && PATH=\"/bin:${PATH}\"; export PATH", "login-shell", "puts /bin/git ahead"},
		{"f etc/profile PATH=/usr/bin", "login-shell", "/etc/profile puts"},
		{"f home/agent/bin/git x | f home/agent/.profile PATH=\"$HOME/bin:$PATH\"", "login-shell", "puts /home/agent/bin/git"},
		{"f home/agent/.bashrc PATH=/usr/bin | f home/agent/.bash_profile . ~/.bashrc", "login-shell", ".bashrc puts"},
		{"f etc/profile PATH=/usr/bin\n. /etc/profile.d/other.sh", "login-shell", "/etc/profile puts"},
		{"f etc/profile PATH=/usr/bin # before /etc/profile.d", "login-shell", "/etc/profile puts"},
		{"f home/agent/.bashrc . /etc/bashrc | f etc/bashrc PATH=/usr/bin", "login-shell", "/etc/bashrc puts"},
		{"f home/agent/.bashrc . ~/.bash_aliases | f home/agent/.bash_aliases alias git=/usr/bin/git", "login-shell", "defines a git"},
		{"f etc/profile.d/a.sh git() { /usr/bin/git \"$@\"; }", "login-shell", "defines a git"},
		{"f etc/bash.bashrc alias git=/usr/bin/git", "login-shell", "defines a git"},
	} {
		t.Run(c.layers, func(t *testing.T) {
			report := verified(t, pinned(t), changed(t, c.layers, nil))
			require.Equal(t, verify.Fail, report.Status)
			result := finding(t, report, verify.Fail, c.check, c.reason)
			require.NotEmpty(t, result.Path)
			require.NotEmpty(t, result.Remedy)
			require.NotNil(t, result.Layer)
			require.Equal(t, 4+strings.Count(c.layers, " || "), result.Layer.Number)
		})
	}
}

func TestTheConfigCantDefeatTheGate(t *testing.T) {
	manyHomes := ""
	for i := range 9 {
		manyHomes += fmt.Sprintf("HOME=/%d app; ", i)
	}
	type config = v1.ConfigFile
	const first = "PATH=/" + bin
	for _, c := range []struct {
		name, layer   string
		change        func(*config)
		check, reason string
	}{
		{"no PATH", "", func(c *config) { c.Config.Env = nil }, "path", "sets no PATH"},
		{"a later PATH", "", withEnv("PATH=/usr/bin:/" + bin), "path", `starts with "/usr/bin"`},
		{"an earlier PATH", "", func(c *config) { c.Config.Env = []string{"PATH=/usr/bin", first} }, "path", `starts with "/usr/bin"`},
		{"PATH without a value", "", withEnv("PATH"), "path", `starts with ""`},
		{"an empty folder first", "", withEnv("PATH=:/" + bin), "path", `starts with ""`},
		{"a relative folder first", "", withEnv("PATH=" + bin), "path", "starts with"},
		{"a longer name first", "", withEnv(first + "2"), "path", "starts with"},

		{"no entrypoint", "", func(c *config) { c.Config.Entrypoint, c.Config.Cmd = nil, c.Config.Entrypoint }, "entrypoint", "no entrypoint"},
		{"entrypoint second", "", func(c *config) { c.Config.Entrypoint = []string{"tini", c.Config.Entrypoint[0]} }, "entrypoint", `"tini"`},

		{"no user", "", withUser(""), "user", "runs as root"},
		{"only a group", "", withUser(":1000"), "user", "runs as root"},
		{"root", "", withUser("root:agent"), "user", "is root"},
		{"zero", "", withUser("0"), "user", "is root"},
		{"zeros", "", withUser("000:1000"), "user", "root under another name"},
		{"signed zero", "", withUser("+0"), "user", "root under another name"},
		{"zero past 32 bits", "", withUser("4294967296"), "user", "4294967296"},
		{"another name", "f etc/passwd toor:x:0:0::/:", withUser("toor"), "user", "root under another name"},
		{"a second line", "f etc/passwd agent:x:1000:1000::/:\nagent:x:0:0::/:", withUser("agent"), "user", "root under another name"},
		{"a number for a name", "f etc/passwd 1000:x:0:0::/:", withUser("1000"), "user", "root under another name"},
		{"a garbled UID", "f etc/passwd agent:x:abc:0::/:", withUser("agent"), "user", "root under another name"},
		{"passwd behind a link", "f db toor:x:0:0::/: | s etc/passwd /db", withUser("toor"), "user", "root under another name"},
		{"an unknown name", "", withUser("nobody"), "user", "no runtime can start"},
		{"a name in a writable passwd", "f etc/passwd mode=0666 agent:x:1000:1000::/:", withUser("agent"), "user", "/etc/passwd is writable"},
		{"an unlisted user is in root's group", "d opt mode=0775", withUser("4242"), "gate-writable", "user 4242:0"},
		{"the policy's user owns a folder", "d opt uid=1000", withUser("4242:4242"), "gate-writable", "user 1000:1000"},

		{"volume above", "", withVolume("/opt"), "volumes", "covers /opt/deny-gate"},
		{"volume at the root", "", withVolume("/"), "volumes", "covers /opt/deny-gate"},
		{"volume inside", "", withVolume("/" + bin + "/x"), "volumes", "covers /opt/deny-gate"},
		{"volume spelled oddly", "", withVolume("x/../etc//deny-gate/"), "volumes", "policy.json"},
		{"volume through a link", "s data /etc/profile.d", withVolume("/data"), "volumes", "deny-gate.sh"},
		{"volume over git", "", withVolume("/bin"), "volumes", "/usr/bin/git"},

		{"egress mode", "", withEnv("SANDBOX_EGRESS=external"), "environment", "SANDBOX_EGRESS"},
		{"empty egress list", "", withEnv("SANDBOX_EGRESS_ALLOW="), "environment", "SANDBOX_EGRESS_ALLOW"},
		{"a future egress variable", "", withEnv("SANDBOX_EGRESSES"), "environment", "SANDBOX_EGRESSES"},
		{"keeper", "", withEnv("SANDBOX_KEEPER=example.com:1"), "environment", "SANDBOX_KEEPER"},
		{"exported function", "", withEnv("BASH_FUNC_git%%=() { :; }"), "environment", "in place of the shim"},
		{"endless scripts", "f etc/profile.d/z.sh " + strings.Repeat("PATH=$PATH:$PATH\n", 100), nil, "login-shell", "too long to follow"},
		{"early return", "f etc/bash.bashrc if [ -t 0 ]; then PATH=/usr/bin; return; fi; . /etc/profile.d/deny-gate.sh", nil, "login-shell", "bash.bashrc puts"},
		{"many homes", "f start " + manyHomes + "exec \"$@\"", withEntrypoint("/start"), "login-shell", "too long to follow"},
		{"another shell", "f etc/bash.bashrc PATH=/usr/bin; exec zsh; . /etc/profile.d/deny-gate.sh", nil, "login-shell", "bash.bashrc puts"},
		{"own entrypoint", "f start PATH=/usr/bin; exec \"$@\"", withEntrypoint("/start"), "entrypoint", "/start puts /usr/bin/git ahead"},
		{"BASH_ENV", "f rc PATH=/usr/bin", withEnv("BASH_ENV=/rc"), "login-shell", "/rc puts"},

		{"no gate label", "", func(c *config) { delete(c.Config.Labels, layers.LabelGate) }, "gate-layer", `says ""`},
		{"label on the body", "", func(c *config) { c.Config.Labels[layers.LabelGate] = c.RootFS.DiffIDs[0].String() }, "gate-layer", "and the label"},
		{"no policy label", "", func(c *config) { delete(c.Config.Labels, layers.LabelPolicy) }, "policy", `says ""`},
		{"another architecture", "", func(c *config) { c.Architecture = "arm64" }, "gate-architecture", "a program for amd64"},
		{"no gate for the platform", "", func(c *config) { c.Architecture = "s390x" }, "gate-architecture", "linux/s390x"},
	} {
		t.Run(c.name, func(t *testing.T) {
			report := verified(t, pinned(t), changed(t, c.layer, c.change))
			require.Equal(t, verify.Fail, report.Status)
			require.NotEmpty(t, finding(t, report, verify.Fail, c.check, c.reason).Remedy)
		})
	}
}

func TestOrdinaryChangesPassStrictly(t *testing.T) {
	options := pinned(t)
	options.Strict = true
	for _, c := range []struct {
		layer  string
		change func(*v1.ConfigFile)
	}{
		{"", nil},
		{"d opt | d opt/tool mode=0777 | f opt/tool/git x | d etc | f etc/hosts x", nil},
		{"f opt/tool/x x | f etc/profile.d/z.sh PATH=/opt/tool:$PATH", nil},
		{"d usr | d usr/bin | f usr/bin/git " + testimage.Program("amd64", "a newer git"), nil},
		{"f bin/tool x", nil},
		{"h x " + bin + "/git", nil},
		{"d etc mode=0775 gid=7 x:user.overlay.impure=y | d srv mode=02775", nil},
		{"f etc/profile.d/a.sh PATH=/usr/bin | f etc/profile.d/z.sh # PATH=/usr/bin\nMANPATH=/usr/bin\nPATH=/usr/bin ls\nPATH=$PATH:/bin", nil},
		{"f etc/profile.d/y.sh PATH=/usr/bin | s etc/profile.d/z.sh deny-gate.sh", nil},
		{"f home/agent/.profile PATH=~/.local/bin:$PATH\n. ~/.profile", nil},
		{"f test/tls.key -----BEGIN PRIVATE KEY----- | f slides.key " + strings.Repeat("x", 9<<20), nil},
		{"f root/.ssh/id_rsa.pub x | f root/.ssh/known_hosts x | f root/.npmrc //example.com/:_authToken=${TOKEN} | f root/.netrc | f a/.git/config url = ssh://git@example.com/a", nil},
		{"f home/agent/.bashrc . /usr/share/bash-completion/bash_completion | f usr/share/bash-completion/bash_completion :", nil},
		{"f start exec \"$@\"", withEntrypoint("tini", "--", "/start")},
		{"", func(c *v1.ConfigFile) {
			c.History[0].CreatedBy = "RUN pip install tiktoken==0.7.0 google-auth==${V} && conda install tiktoken=0.7.* && apt-get install pass=1.7.4-6;"
		}},
		{"", withUser("agent")},
		{"", withVolume("/opt/deny-gate-data")},
		{"", withVolume("/home/agent")},
		{"", withEnv("PATH=/"+bin+"/:.:bin", "LD_LIBRARY_PATH=/x", "GPG_KEY=A035C8C19219BA821ECEA86B", "TOKEN_FILE=/run/t", "TOKENIZERS_PARALLELISM=false", "API_KEY=", "USE_AUTH=true")},
	} {
		report := verified(t, options, changed(t, c.layer, c.change))
		require.Equal(t, verify.Pass, report.Status, "%s\n%s", c.layer, printed(t, report, "text"))
	}
}
