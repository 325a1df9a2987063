// Package base supplies the image that a build starts from: Debian as mmdebstrap makes it, or the
// image that the user names.
package base

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/imgtool/imgtool/images/internal/dpkg"
)

// Suite is the Debian release of the default base.
const Suite = "trixie"

const pinsFile = "/etc/apt/preferences.d/imgtool"

// debian returns the default base, bootstrapping it unless the cache has it.
func (f Fetcher) debian(ctx context.Context, want Request) (v1.Image, error) {
	// Raise the number whenever a change to this package changes the base's bytes. Locks record
	// its digest, so the old recipe must then stay for them, as Request.Full's does.
	key := "base 4 " + Suite + " " + want.Platform.Architecture
	if want.Full {
		key = "base 3 " + Suite + " " + want.Platform.Architecture
	}
	lock, err := f.Cache.Lock(ctx, key)
	if err != nil {
		return nil, err
	}
	defer lock.Close()
	if want.Digest != (v1.Hash{}) {
		// Not under the usual key: the locked versions must not become those of other builds.
		key += " " + want.Digest.String()
	}
	layer, ok := f.Cache.Layer(key)
	if !ok || f.Refresh {
		fmt.Fprintf(f.Progress, "bootstrapping Debian %s for %s with mmdebstrap\n", Suite, want.Platform)
		if layer, err = f.bootstrap(ctx, key, want); err != nil {
			return nil, err
		}
	}
	img, err := mutate.ConfigFile(Empty(), &v1.ConfigFile{
		OS: "linux", Architecture: want.Platform.Architecture, RootFS: v1.RootFS{Type: "layers"},
	})
	if err != nil {
		return nil, err
	}
	img, err = mutate.Append(img, mutate.Addendum{Layer: layer, History: v1.History{
		CreatedBy: "mmdebstrap --variant=apt " + Suite, Created: v1.Time{Time: time.Unix(0, 0).UTC()},
	}})
	if err != nil {
		return nil, err
	}
	return f.Cache.PutImage(img)
}

// Empty returns an OCI image of no layers.
func Empty() v1.Image {
	return mutate.ConfigMediaType(mutate.MediaType(empty.Image, types.OCIManifestSchema1), types.OCIConfigJSON)
}

func (f Fetcher) bootstrap(ctx context.Context, key string, want Request) (v1.Layer, error) {
	if err := canBootstrap(want.Platform.Architecture); err != nil {
		return nil, err
	}
	// Not in the cache's folder: without root, mmdebstrap works as a user who can't enter it.
	scratch, err := os.MkdirTemp("", "imgtool-base-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(scratch)
	if err := cmp.Or(
		os.WriteFile(filepath.Join(scratch, "pins"), []byte(dpkg.Preferences(want.Packages)), 0o600),
		os.WriteFile(filepath.Join(scratch, "lean"), []byte(leanSettings()), 0o600),
		os.Chmod(scratch, os.ModeSticky|0o777),
	); err != nil {
		return nil, err
	}
	cmd := mmdebstrap(ctx, want)
	cmd.Dir, cmd.Env = scratch, append(cmd.Env, "TMPDIR="+scratch)
	var log bytes.Buffer
	cmd.Stderr = &log
	tarball, err := cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, fmt.Errorf("starting mmdebstrap: %w", err)
	}
	// The tarball counts only if mmdebstrap succeeds, so it gets its real key afterwards.
	layer, packErr := f.Cache.Pack(key+" unfinished", tarball, time.Unix(0, 0), func(path string) bool {
		return isExcluded(path) || !want.Full && isUnread(path)
	})
	_, _ = io.Copy(io.Discard, tarball) // lets mmdebstrap finish and clean up
	if err := cmd.Wait(); err != nil {
		return nil, bootstrapError(log.String(), err)
	}
	if packErr != nil {
		return nil, packErr
	}
	return layer, f.Cache.Rename(key+" unfinished", key)
}

func canBootstrap(arch string) error {
	if runtime.GOOS != "linux" {
		return errors.New("the default base is made by mmdebstrap, which needs Linux; name a Debian image with --base")
	}
	if _, err := exec.LookPath("mmdebstrap"); err != nil {
		return errors.New("mmdebstrap, which makes the default base, is not on PATH; install it (apt-get install mmdebstrap), or name a Debian image with --base")
	}
	if arch == runtime.GOARCH {
		return nil
	}
	if out, err := exec.Command("arch-test", arch).Output(); err != nil {
		reason := strings.TrimSpace(string(out))
		if reason == "" {
			reason = err.Error()
		}
		return fmt.Errorf("this machine can't run %s programs (%s); install qemu-user-static, binfmt-support and arch-test", arch, reason)
	}
	return nil
}

func mmdebstrap(ctx context.Context, want Request) *exec.Cmd {
	args := []string{
		"mmdebstrap", "--variant=apt", "--format=tar", "--architectures=" + want.Platform.Architecture,
		"--dpkgopt=force-unsafe-io", `--aptopt=APT::Update::Error-Mode "any"`,
		"--setup-hook=upload pins " + pinsFile,
	}
	if !want.Full {
		args = append(args, "--customize-hook=upload lean "+leanFile, `--customize-hook=chmod 644 "$1"`+leanFile,
			// mmdebstrap names a keyring of the host's if the host's apt doesn't trust Debian's keys.
			// The image's own apt does.
			`--customize-hook=sed -i 's/ \[signed-by=[^]]*\]//' "$1"/etc/apt/sources.list`)
	}
	args = append(args, Suite, "-")
	if os.Geteuid() == 0 {
		// Its mounts then end with it, however it ends.
		args = append([]string{"unshare", "--mount"}, args...)
	}
	cmd := exec.CommandContext(ctx, args[0], args[1:]...)
	cmd.Env = append(os.Environ(), "SOURCE_DATE_EPOCH=0", "LC_ALL=C", "TZ=UTC")
	// mmdebstrap cleans up when its whole group is interrupted, as by Ctrl-C at a terminal.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGINT) }
	return cmd
}

// isExcluded reports whether a path stays out of the base: files that mmdebstrap copies from the
// host, files that only served the bootstrap, and device nodes, which engines supply and a rootless
// BuildKit can't unpack.
func isExcluded(path string) bool {
	switch path {
	case "/etc/hostname", "/etc/resolv.conf", "/etc/machine-id", pinsFile,
		"/etc/apt/apt.conf.d/99mmdebstrap", "/etc/dpkg/dpkg.cfg.d/99mmdebstrap",
		// Only newer versions of mmdebstrap leave it, and a lock must serve machines with either.
		"/var/lib/apt/extended_states":
		return true
	}
	return strings.HasPrefix(path, "/dev/") || strings.HasPrefix(path, "/var/lib/apt/lists/") ||
		strings.HasPrefix(path, "/var/cache/apt/archives/") || strings.HasPrefix(path, "/var/") && strings.HasSuffix(path, "-old")
}

func bootstrapError(log string, exit error) error {
	if strings.Contains(log, "No space left on device") {
		return fmt.Errorf("bootstrapping Debian in %s: %w", os.TempDir(), syscall.ENOSPC)
	}
	reason := exit.Error()
	for line := range strings.Lines(log) {
		if after, ok := strings.CutPrefix(line, "E: "); ok {
			reason = strings.Join(strings.Fields(after), " ")
			break
		}
	}
	remedy := "check the network and http_proxy"
	switch {
	case strings.Contains(log, "NO_PUBKEY"):
		remedy = "install a debian-archive-keyring that has the keys of " + Suite
	case os.Geteuid() != 0 && !strings.Contains(log, "Failed to fetch"):
		remedy = "without root it needs the uidmap package and your ranges in /etc/subuid and /etc/subgid; set those up"
	}
	return fmt.Errorf("bootstrapping Debian with mmdebstrap: %s; %s, or name a Debian image with --base", reason, remedy)
}
