package main_test

import (
	"os"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/imgtool/imgtool/shim/gate"
	"github.com/imgtool/imgtool/shim/launch"
	"github.com/imgtool/imgtool/shim/policy"
)

const passThrough = "#!/bin/sh\nexec /usr/bin/git \"$@\"\n"

func realGit(name string) func(*policy.Policy) { return func(p *policy.Policy) { p.Git.Real = name } }

func (b *container) read(name string) string {
	body, err := os.ReadFile(b.root + name)
	require.NoError(b, err)
	return string(body)
}

func (b *container) symlink(target, name string) {
	b.write(name, "", 0o644)
	b.remove(name)
	require.NoError(b, os.Symlink(target, b.root+name))
}

// mountGate moves the gate out of the image, and returns the folder that it is mounted from.
func (b *container) mountGate(mode string) string {
	from := b.TempDir()
	b.linkGate(from)
	for _, name := range []string{gate.Dir, gate.Profile} {
		b.remove(name)
		b.mount(from+name, name, mode)
	}
	return from
}

func TestRefusals(t *testing.T) {
	for _, c := range []struct {
		name  string
		check launch.Check
		cause string
		mask  func(*container)
	}{
		{"shim missing", launch.CheckShim, "is missing", func(b *container) { b.remove(gate.Shim) }},
		{"shim not executable", launch.CheckShim, "not executable", func(b *container) { b.write(gate.Shim, b.read(gate.Shim), 0o644) }},
		{"shim executable by root alone", launch.CheckShim, "not executable", func(b *container) {
			b.write(gate.Shim, b.read(gate.Shim), 0o744)
			b.asRoot("CAP_SETUID", "CAP_SETGID")
		}},
		{"shim passes through", launch.CheckShim, "not the file", func(b *container) { b.write(gate.Shim, passThrough, 0o755) }},
		{"shim exits 0", launch.CheckShim, "not the file", func(b *container) { b.write(gate.Shim, "#!/bin/sh\n", 0o755) }},
		{"shim a byte longer", launch.CheckShim, "not the file", func(b *container) { b.write(gate.Shim, b.read(gate.Shim)+"\n", 0o755) }},
		{"shim a link", launch.CheckShim, "not a regular file", func(b *container) {
			b.write("/copy", b.read(gate.Shim), 0o755)
			b.symlink("/copy", gate.Shim)
		}},
		{"shim can't read the policy", launch.CheckSelfTest, "permission denied", func(b *container) {
			b.write(gate.PolicyFile, string(policy.Default().Encode()), 0o600)
			b.asRoot("CAP_SETUID", "CAP_SETGID")
		}},
		{"profile missing", launch.CheckGateFiles, gate.Profile + " is missing", func(b *container) { b.remove(gate.Profile) }},
		{"profile emptied", launch.CheckGateFiles, "not the file", func(b *container) { b.write(gate.Profile, "", 0o644) }},
		{"mounted keeper altered", launch.CheckGateFiles, gate.Keeper, func(b *container) {
			require.NoError(b, writeFile(b.mountGate("ro")+gate.Keeper, "other", 0o755))
		}},
		{"mounted proofs missing", launch.CheckGateFiles, gate.Proofs, func(b *container) {
			require.NoError(b, os.Remove(b.mountGate("ro")+gate.Proofs))
		}},
		{"proofs mounted over", launch.CheckGateFiles, gate.Proofs, func(b *container) { b.mount("/usr/bin/true", gate.Proofs, "ro") }},
		{"gate mounted writable", launch.CheckGateFiles, "could change", func(b *container) {
			require.NoError(b, os.Chown(b.mountGate("rw")+gate.Bin, 1000, 1000))
		}},
		{"policy folder writable", launch.CheckGateFiles, "/etc/deny-gate is mounted", func(b *container) {
			folder := b.TempDir()
			require.NoError(b, os.Chmod(folder, 0o777))
			b.mount(folder, "/etc/deny-gate", "rw")
		}},
		{"another git first", launch.CheckPath, "/early/git", func(b *container) {
			b.write("/early/git", passThrough, 0o755)
			b.env("PATH=/early:" + gate.Bin)
		}},
		{"escape codes on PATH", launch.CheckPath, "no git", func(b *container) { b.env("PATH=/a\n\x1b[2J") }},
		{"PATH overridden", launch.CheckPath, "/usr/bin/git", func(b *container) { b.env("PATH=/usr/bin:" + gate.Bin) }},
		{"PATH unset", launch.CheckPath, "no git", func(b *container) { b.spec.Process.Env = nil }},
		{"dot on PATH", launch.CheckPath, "relative", func(b *container) { b.env("PATH=.:" + gate.Bin) }},
		{"empty entry on PATH", launch.CheckPath, "relative", func(b *container) { b.env("PATH=:" + gate.Bin) }},
		{"git a function", launch.CheckPath, "function", func(b *container) { b.env("BASH_FUNC_git%%=() { :; }") }},
		{"real git gone", launch.CheckRealGit, "no such file", func(b *container) { b.policy(realGit("/gone")) }},
		{"real git fails", launch.CheckRealGit, "exit status 1", func(b *container) { b.policy(realGit("/usr/bin/false")) }},
		{"real git not git", launch.CheckRealGit, "is not git", func(b *container) { b.policy(realGit("/usr/bin/true")) }},
		{"real git the shim", launch.CheckRealGit, "the shim itself", func(b *container) {
			b.symlink(gate.Shim, "/loop")
			b.policy(realGit("/loop"))
		}},
		{"policy corrupt", launch.CheckPolicy, "not a policy", func(b *container) { b.write(gate.PolicyFile, "{", 0o644) }},
		{"policy a dead link", launch.CheckPolicy, "no such file", func(b *container) { b.symlink("/gone", gate.PolicyFile) }},
		{"policy a pipe", launch.CheckPolicy, "not a regular file", func(b *container) {
			require.NoError(b, unix.Mkfifo(b.root+"/pipe", 0o644))
			b.symlink("/pipe", gate.PolicyFile)
		}},
		{"policy with a bad address", launch.CheckPolicy, "egress.allow", func(b *container) {
			b.policy(func(p *policy.Policy) { p.Egress.Allow = []string{"no-port"} })
		}},
		{"root that can't change user", launch.CheckPrivileges, "can't become 1000:1000", func(b *container) { b.asRoot() }},
		{"unknown egress mode", launch.CheckEgress, `"off"`, func(b *container) { b.env(gate.EnvEgress + "=off") }},
	} {
		t.Run(c.name, func(t *testing.T) {
			b := newContainer(t)
			c.mask(b)
			b.refuses(c.check, c.cause)
		})
	}
}

func TestLaunches(t *testing.T) {
	for name, change := range map[string]func(*container){
		"baked":                func(*container) {},
		"mounted":              func(b *container) { b.mountGate("ro") },
		"mounted root's own":   func(b *container) { b.mountGate("rw") },
		"mounted the user's":   func(b *container) { require.NoError(b, os.Chown(b.mountGate("ro")+gate.Bin, 1000, 1000)) },
		"folders without git":  func(b *container) { b.env("PATH=/missing:/etc:" + gate.Bin + "/:.") },
		"egress declared":      func(b *container) { b.env(gate.EnvEgress + "=external") },
		"read-only root":       func(b *container) { b.spec.Root.Readonly = true },
		"a link to the shim":   func(b *container) { b.symlink(gate.Shim, "/early/git"); b.env("PATH=/early") },
		"a git that can't run": func(b *container) { b.write("/early/git", "", 0o644); b.env("PATH=/early:" + gate.Bin) },
	} {
		t.Run(name, func(t *testing.T) {
			b := newContainer(t)
			change(b)
			_, stderr, code := b.run("git", "push", "origin", "HEAD:refs/heads/main")
			require.Equal(t, gate.ExitDenied, code, stderr)
		})
	}
}

func TestAlteredShimNeverRuns(t *testing.T) {
	b := newContainer(t)
	shared := t.TempDir()
	require.NoError(t, os.Chmod(shared, 0o777))
	b.mount(shared, "/shared", "rw")
	b.write(gate.Shim, "#!/bin/sh\n: >/shared/ran\n", 0o755)
	b.refuses(launch.CheckShim, "not the file")
	require.NoFileExists(t, shared+"/ran")
}
