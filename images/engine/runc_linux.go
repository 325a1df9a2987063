package engine

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/imgtool/imgtool/images/engine/internal/kept"
	"github.com/imgtool/imgtool/images/engine/internal/runc"
)

type runcEngine struct{ program string }

func openRunc(context.Context) (Engine, error) {
	program, err := exec.LookPath("runc")
	if err != nil {
		// Debian installs it where an ordinary user's PATH doesn't look.
		if program, err = exec.LookPath("/usr/sbin/runc"); err != nil {
			return nil, errors.New("not installed")
		}
	}
	if err := runc.Usable(); err != nil {
		return nil, err
	}
	return runcEngine{program}, nil
}

func (runcEngine) Name() string { return "runc" }

func (e runcEngine) Version(ctx context.Context) (string, error) {
	out, err := exec.CommandContext(ctx, e.program, "--version").Output()
	if err != nil {
		return "", fmt.Errorf("asking for runc's version: %w", err)
	}
	line, _, _ := strings.Cut(string(out), "\n")
	return strings.TrimPrefix(line, "runc version "), nil
}

func (e runcEngine) Prepare(ctx context.Context, img v1.Image) (Prepared, error) {
	config, layers, err := describeImage(img)
	if err != nil {
		return nil, err
	}
	p := &runcImage{program: e.program, config: config, helper: runc.HelperFor(config.Config.User)}
	if err := p.unpack(ctx, layers); err != nil {
		return nil, err
	}
	return p, nil
}

type runcImage struct {
	program string
	config  *v1.ConfigFile
	helper  runc.Helper
	cache   *kept.Cache[runc.Quota]
	folders kept.Entries[runc.Quota]
}

func (p *runcImage) Run(ctx context.Context, l Launch) (int, error) {
	l, err := l.complete(p.config.Config)
	if err != nil {
		return 0, err
	}
	container, err := p.container(ctx, l)
	if err != nil {
		return 0, err
	}
	bundle, err := p.cache.Scratch.New()
	if err != nil {
		return 0, err
	}
	defer bundle.Close()
	container.Bundle = bundle.Path

	cmd := runc.Command()
	output := connect(cmd, l)
	running, err := p.helper.Start(ctx, cmd, container, bundle.Lock)
	if err != nil {
		return 0, errors.Join(err, os.Remove(bundle.Path))
	}
	defer relay(l, running.Signal)()
	code, err := running.Wait()
	if _, statErr := os.Lstat(bundle.Path); statErr == nil {
		// runc or the helper did not get to clean up. What can't go yet, the next run removes.
		_ = p.helper.Remove(bundle.Path)
	}
	if (err != nil || code != 0) && p.folders.Damaged() {
		err = errCacheDamaged
	}
	if err != nil {
		output.restoreTerminal()
		return 0, err
	}
	return code, output.execFailure(code, l.Command[0], p.config.Architecture)
}

func (p *runcImage) container(ctx context.Context, l Launch) (runc.Container, error) {
	env := []string{defaultPath, "HOSTNAME=" + l.Hostname}
	if l.TTY {
		env = append(env, "TERM=xterm")
	}
	c := runc.Container{
		Runc: p.program, Unpacked: p.folders.Paths(),
		Args: l.Command, Env: mergeEnv(env, p.config.Config.Env, l.Env),
		User: l.User, WorkDir: l.WorkDir, Hostname: l.Hostname,
		DeadEnd: l.Network == DeadEnd, DropCaps: l.DropCaps, TTY: l.TTY, Limits: runc.Limits(l.Limits),
	}
	for _, m := range l.Mounts {
		c.Mounts = append(c.Mounts, runc.Mount(m))
	}
	if l.ScratchLayer == nil {
		return c, nil
	}
	var layer bytes.Buffer
	budget := maxUnpacked
	diffID, err := l.ScratchLayer.DiffID()
	if err == nil {
		err = copyLayer(ctx, &layer, l.ScratchLayer, diffID, &budget)
	}
	if err != nil {
		return c, fmt.Errorf("reading the scratch layer: %w", err)
	}
	c.Layer = layer.Bytes()
	return c, nil
}

func (p *runcImage) Close() error {
	p.folders.Close()
	return nil
}
