package engine

import (
	"bytes"
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/creack/pty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/layers"
)

// behaviours are what every engine does alike.
var behaviours = map[string]func(*testing.T, Prepared){
	"defaults":     testDefaults,
	"settings":     testSettings,
	"privileges":   testPrivileges,
	"streams":      testStreams,
	"terminal":     testTerminal,
	"mounts":       testMounts,
	"scratch":      testScratch,
	"network":      testNetwork,
	"signals":      testSignals,
	"cancellation": testCancellation,
	"failure":      testFailureToStart,
	"limits":       testLimits,
}

func TestEngines(t *testing.T) {
	for _, name := range []string{"runc", "podman", "docker"} {
		t.Run(name, func(t *testing.T) {
			eng := openEngine(t, name)
			version, err := eng.Version(t.Context())
			require.NoError(t, err)
			assert.Regexp(t, `^\d+\.\d+`, version)
			before := inventory(t, name)
			t.Run("launch", func(t *testing.T) {
				prepared := prepare(t, eng, busybox(t))
				for behaviour, test := range behaviours {
					t.Run(behaviour, func(t *testing.T) {
						t.Parallel()
						test(t, prepared)
					})
				}
			})
			t.Run("another owner", func(t *testing.T) { testAnotherOwner(t, eng) })
			t.Run("foreign", func(t *testing.T) { testForeignArchitecture(t, eng) })
			t.Run("corrupt", func(t *testing.T) { testCorruptLayers(t, eng) })
			t.Run("read once", func(t *testing.T) { testReadOnce(t, eng) })
			t.Run("known layers", func(t *testing.T) { testKnownLayersAreNotRead(t, eng) })
			t.Run("killed", func(t *testing.T) { testKills(t, name) })
			if name != "podman" {
				t.Run("seccomp", func(t *testing.T) { testDockersSeccomp(t, eng) })
			}
			if name == "runc" {
				t.Run("exec", func(t *testing.T) { testExecStaysInside(t, eng) })
				t.Run("stack", func(t *testing.T) { testLayersStack(t, eng) })
			} else {
				t.Run("moved tag", func(t *testing.T) { testTagIsNotTrusted(t, eng) })
				t.Run("removed", func(t *testing.T) { testRemovedImageIsLoadedAgain(t, eng) })
				t.Run("bounded", func(t *testing.T) { testLoadedImagesAreBounded(t, eng) })
				t.Run("no cache", func(t *testing.T) { testWithoutCache(t, eng) })
			}
			if name == "docker" {
				t.Run("proxies", func(t *testing.T) { testDockerProxies(t, eng) })
			}
			if c, loads := eng.(*client); loads {
				images, err := c.openImages()
				require.NoError(t, err)
				require.NoError(t, images.Clear(t.Context()))
			}
			assert.EventuallyWithT(t, func(c *assert.CollectT) {
				assert.Equal(c, before, inventory(t, name))
			}, 2*time.Minute, 100*time.Millisecond, "something was left behind")
		})
	}
}

func testDefaults(t *testing.T, p Prepared) {
	var out bytes.Buffer
	code, err := p.Run(t.Context(), Launch{Stdout: &out})
	require.NoError(t, err)
	assert.Zero(t, code)
	assert.Equal(t, "default\n", out.String())
	assert.Equal(t, "1000 /made/on/demand /home/agent sandbox 0",
		script(t, p, `grep -q localhost /etc/hosts && echo $(id -u) $PWD $HOME $(hostname) $(stat -c %u /bin/sh)`, Launch{}))
}

func testSettings(t *testing.T, p Prepared) {
	l := Launch{
		User: "7:8", WorkDir: "/etc", Hostname: "box1",
		Env: []string{"REPLACED=launch", "LINES=a\nb", `ODD= "#=é' `, "EMPTY="},
	}
	assert.Equal(t, "7:8 /etc box1|image|launch|a\nb| \"#=é' ||",
		script(t, p, `echo "$(id -u):$(id -g) $PWD $(hostname)|$KEPT|$REPLACED|$LINES|$ODD|${EMPTY-unset}|"`, l))
}

func testPrivileges(t *testing.T, p Prepared) {
	const status = `echo $(grep -E '^(CapEff|CapBnd|NoNewPrivs|Seccomp):' /proc/self/status | cut -f2)`
	assert.Regexp(t, `^00000000.{8} 00000000[a8].{7} 0 2$`, script(t, p, status, Launch{User: "0"}))
	assert.Equal(t, "0000000000000000 0000000000000000 1 2", script(t, p, status, Launch{User: "0", DropCaps: true}))
}

func testStreams(t *testing.T, p Prepared) {
	var out, stderr bytes.Buffer
	input := strings.Repeat("input\n", 50_000)
	// Podman's and Docker's clients exit with 125 when they fail.
	code, err := p.Run(t.Context(), Launch{
		Command: []string{"cat; echo complaint >&2; exit 125"}, Stdin: strings.NewReader(input), Stdout: &out, Stderr: &stderr,
	})
	require.NoError(t, err)
	assert.Equal(t, 125, code)
	assert.Equal(t, len(input), out.Len())
	assert.Equal(t, "complaint\n", stderr.String())
}

func testTerminal(t *testing.T, p Prepared) {
	keyboard, terminal, err := pty.Open()
	require.NoError(t, err)
	defer keyboard.Close()
	defer terminal.Close()
	require.NoError(t, pty.Setsize(keyboard, &pty.Winsize{Rows: 31, Cols: 97}))
	screen := onFirstLine(t, func() { _, _ = keyboard.WriteString("\x03") })
	go func() { _, _ = keyboard.WriteTo(screen) }()
	const text = `trap 'exit 9' INT; until [ "$(stty size 2>&1)" = "31 97" ]; do sleep 0.1; done; echo ready; while :; do sleep 0.1; done`
	code, err := p.Run(t.Context(), Launch{Command: []string{text}, Stdin: terminal, Stdout: terminal, TTY: true})
	require.NoError(t, err)
	assert.Equal(t, 9, code)
}

func testMounts(t *testing.T, p Prepared) {
	dir := filepath.Join(t.TempDir(), `a, "b":c`)
	require.NoError(t, os.MkdirAll(filepath.Join(dir, "kept"), 0o755))
	if os.Geteuid() == 0 {
		require.NoError(t, exec.Command("chown", "-R", "1000:1000", dir).Run())
	}
	script(t, p, `echo made >/w/new && ! touch /w/kept/new`, Launch{Mounts: []Mount{
		{Source: filepath.Join(dir, "kept"), Target: "/w/kept", ReadOnly: true},
		{Source: dir, Target: "/w", Own: true},
	}})
	assert.FileExists(t, filepath.Join(dir, "new"))

	_, err := p.Run(t.Context(), Launch{Mounts: []Mount{{Source: filepath.Join(dir, "absent"), Target: "/w"}}})
	require.ErrorIs(t, err, os.ErrNotExist)
}

func testScratch(t *testing.T, p Prepared) {
	layer, err := layers.FromEntries([]layers.Entry{file("etc/.wh.motd", 0, ""), file("added", 0o644, "added")})
	require.NoError(t, err)
	assert.Equal(t, "added", script(t, p, `! test -e /etc/motd && touch ~/written && cat /added`, Launch{ScratchLayer: layer}))
	assert.Equal(t, "hello", script(t, p, `! test -e /added && ! test -e ~/written && cat /etc/motd`, Launch{}))
}

func testNetwork(t *testing.T, p Prepared) {
	const live = `ip -o -4 addr show up | cut -d' ' -f2`
	assert.Equal(t, "lo", script(t, p, live, Launch{}))
	// Docker 20.10 names a gateway even on an internal network, but nothing holds its address.
	const noGateway = `gateway=$(ip route | awk '/^default/ {print $3}'); test -z "$gateway" || ! arping -q -c1 -w1 -I eth0 $gateway`
	assert.Regexp(t, `^lo\nv?eth0$`, script(t, p, noGateway+" && "+live, Launch{Network: DeadEnd, User: "0"}))
}

func testSignals(t *testing.T, p Prepared) {
	signals := make(chan os.Signal, 1)
	code, err := p.Run(t.Context(), Launch{
		Command: []string{`trap 'exit 5' TERM; echo ready; while :; do sleep 0.1; done`},
		Stdout:  onFirstLine(t, func() { signals <- syscall.SIGTERM }), Signals: signals,
	})
	require.NoError(t, err)
	assert.Equal(t, 5, code)
}

func testCancellation(t *testing.T, p Prepared) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	_, err := p.Run(ctx, Launch{Command: []string{`echo ready; sleep 1d`}, Stdout: onFirstLine(t, cancel), Network: DeadEnd})
	require.ErrorIs(t, err, context.Canceled)

	// Wherever in the start the end comes, Run returns.
	for _, delay := range []time.Duration{0, 10 * time.Millisecond, 40 * time.Millisecond, 200 * time.Millisecond} {
		ctx, cancel := context.WithTimeout(t.Context(), delay)
		_, err := p.Run(ctx, Launch{Command: []string{`sleep 1d`}})
		cancel()
		require.ErrorIs(t, err, context.DeadlineExceeded)
	}
}

func testFailureToStart(t *testing.T, p Prepared) {
	_, err := p.Run(t.Context(), Launch{Entrypoint: []string{"/no/such/program"}})
	require.ErrorContains(t, err, "/no/such/program")
}

func testAnotherOwner(t *testing.T, eng Engine) {
	prepared := prepare(t, eng, busybox(t))
	for _, owner := range []int{4321, 0} {
		dir := t.TempDir()
		require.NoError(t, os.Chown(dir, owner, 0))
		l := Launch{Mounts: []Mount{{Source: dir, Target: "/w", Own: true}, {Source: t.TempDir(), Target: "/w/nested"}}}
		if owner == 0 && eng.Name() == "docker" {
			// The test's daemon has a mount namespace of its own.
			_, err := prepared.Run(t.Context(), l)
			require.ErrorContains(t, err, "does not see the mounts")
			continue
		}
		assert.NotEqual(t, "0", script(t, prepared, `touch /w/new && id -u`, l))
		var made syscall.Stat_t
		require.NoError(t, syscall.Stat(filepath.Join(dir, "new"), &made))
		assert.EqualValues(t, owner, made.Uid)
		assert.NotZero(t, made.Gid, "it could be made setgid")
	}
}

func testForeignArchitecture(t *testing.T, eng Engine) {
	// The header of a program for the VAX, for which no machine has an emulator registered.
	img := withLayer(t, busybox(t), file("bin/sh", 0o755, "\x7fELF\x02\x01\x01"+strings.Repeat("\x00", 9)+"\x02\x00\x4b\x00"+strings.Repeat("\x00", 200)))
	config, err := img.ConfigFile()
	require.NoError(t, err)
	config.Architecture = "riscv64"
	img, err = mutate.ConfigFile(img, config)
	require.NoError(t, err)
	_, err = prepare(t, eng, img).Run(t.Context(), Launch{})
	require.ErrorContains(t, err, "riscv64 image (exec format error)")
}

// Podman has a profile of its own, which allows user namespaces.
func testDockersSeccomp(t *testing.T, eng Engine) {
	assert.Contains(t, script(t, prepare(t, eng, busybox(t)), "! unshare -U true 2>&1", Launch{}), "not permitted")
}

func testDockerProxies(t *testing.T, eng Engine) {
	dir := t.TempDir()
	config := `{"proxies": {"default": {"httpProxy": "http://me:secret@proxy.example.com", "httpsProxy": "http://me:secret@proxy.example.com"}}}`
	require.NoError(t, os.WriteFile(filepath.Join(dir, "config.json"), []byte(config), 0o600))
	t.Setenv("DOCKER_CONFIG", dir)
	t.Setenv("FTP_PROXY", "http://me:secret@proxy.example.com")
	assert.Equal(t, "HTTPS_PROXY=ours", script(t, prepare(t, eng, busybox(t)), `env | grep -i proxy`, Launch{Env: []string{"HTTPS_PROXY=ours"}}))
}

func TestOpenExplains(t *testing.T) {
	_, err := Open(t.Context(), "lxc")
	require.ErrorContains(t, err, "choose runc, podman or docker")

	t.Setenv("PATH", t.TempDir())
	_, err = Open(t.Context(), "docker")
	require.ErrorIs(t, err, ErrUnavailable)
	require.ErrorContains(t, err, "docker: not installed")
}
