//go:build linux

package main_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/ci/testenv"
)

func (f *buildFixture) platforms(t *testing.T) {
	other, qemu := "arm64", "aarch64"
	if runtime.GOARCH == "arm64" {
		other, qemu = "amd64", "x86_64"
	}
	testenv.Need(t, "arch-test", "qemu-"+qemu+"-static")
	prebuild := exec.Command("go", "run", "./ci/prebuild", f.bin, "gate-"+other)
	prebuild.Dir = testenv.Checkout()
	mustSucceed(t, prebuild)
	dir := tempDirWith(t, "my.yaml", "run: [uname -m >/machine]\n")
	cmd := f.command(dir, "build", "my.yaml", "--platform", "linux/arm64,linux/amd64", "--to", "docker://"+f.registry+"/two")
	if other == "arm64" {
		cmd = withoutPointerAuthentication(t, cmd)
	}
	if exec.Command("arch-test", other).Run() != nil {
		f.assertRefused(t, capture(f.command(dir, "build", "my.yaml", "--platform", other)), "can't run "+other, "qemu-user-static")
		cmd = f.withQemu(t, cmd, qemu)
	}
	mustSucceed(t, cmd)

	images := f.images(t, "docker://"+f.registry+"/two")
	require.Len(t, images, 2)
	for i, want := range [][2]string{{"amd64", "x86_64\n"}, {"arm64", "aarch64\n"}} {
		machine, err := f.tree(t, images[i]).Text(t.Context(), "/machine")
		require.NoError(t, err)
		assert.Equal(t, want, [2]string{configOf(t, images[i]).Architecture, machine})
	}
}

// withoutPointerAuthentication has qemu emulate an arm64 processor that lacks that feature.
// Debian's programs use it in most functions, which on qemu 7 makes them up to seven times slower.
// mmdebstrap inherits the variable. BuildKit's steps don't, so a wrapper of runc adds it to each.
func withoutPointerAuthentication(t *testing.T, cmd *exec.Cmd) *exec.Cmd {
	const variable = "QEMU_CPU=cortex-a72"
	const wrapper = `#!/bin/sh
for arg; do
	[ ! -f "$arg/config.json" ] || sed -i 's/"env":\[/&"` + variable + `",/' "$arg/config.json"
done
PATH=${PATH#*:} exec runc "$@"
`
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(dir+"/runc", []byte(wrapper), 0o755))
	return withEnv(cmd, variable, "PATH="+dir+":"+os.Getenv("PATH"))
}

// withQemu wraps a command in a user namespace where qemu is registered with binfmt_misc. The
// machine's own registrations stay as they are.
func (f *buildFixture) withQemu(t *testing.T, cmd *exec.Cmd, qemu string) *exec.Cmd {
	const binfmt = "/proc/sys/fs/binfmt_misc"
	wrap := func(cmd *exec.Cmd) *exec.Cmd {
		cmd = inNamespaces(cmd, "--mount", "mount -t binfmt_misc none "+binfmt+"; cat /usr/lib/binfmt.d/qemu-"+qemu+".conf >"+binfmt+"/register; exec")
		ids := []syscall.SysProcIDMap{{Size: 65536}}
		cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWUSER, UidMappings: ids, GidMappings: ids, GidMappingsEnableSetgroups: true}
		return cmd
	}
	if probe := capture(wrap(exec.Command("true"))); probe.code != 0 {
		testenv.Missing(t, "needs qemu in binfmt_misc, or Linux 6.7 to register it in a user namespace: %s", probe.stderr)
	}
	// Overlayfs uses other attributes in a user namespace, so BuildKit needs empty state. The
	// cached base is still shared.
	cache := t.TempDir()
	require.NoError(t, os.Mkdir(cache+"/imgtool", 0o700))
	require.NoError(t, os.Symlink(filepath.Join(f.cache, "imgtool/build"), cache+"/imgtool/build"))
	return wrap(withEnv(cmd, "XDG_CACHE_HOME="+cache))
}
