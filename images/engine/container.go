package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/imgtool/imgtool/images/engine/internal/netns"
)

func (p *loadedImage) Run(ctx context.Context, l Launch) (code int, err error) {
	if l, err = l.complete(p.config.Config); err != nil {
		return 0, err
	}
	engine := p.client
	defer func() {
		if ctx.Err() == nil {
			err = engine.explainSocket(l, code, err)
		}
	}()
	// The first failure explains those of the clean-up after it.
	cleanUp := func(remove func() error) { err = cmp.Or(ctx.Err(), err, remove()) }
	if l.ScratchLayer != nil {
		if p, err = p.withLayer(ctx, l.ScratchLayer); err != nil {
			return 0, err
		}
		defer cleanUp(p.removal.run)
	}
	name, network, needed := uniqueName(), "none", []*removal{p.removal}
	switch {
	case l.Network == DeadEnd && p.joinsNamespaces:
		// Even an internal network of root's Podman adds to this machine's firewall.
		namespace, err := netns.DeadEnd()
		if err != nil {
			return 0, err
		}
		defer cleanUp(namespace.Close)
		network = fmt.Sprintf("ns:/proc/%d/fd/%d", os.Getpid(), namespace.Fd())
	case l.Network == DeadEnd:
		made, err := p.createNetwork(ctx, name)
		if err != nil {
			return 0, err
		}
		defer cleanUp(made.run)
		network, needed = name, append(needed, made)
	}
	access, mapped, err := p.accessFlags(l, name)
	if err != nil {
		return 0, err
	}
	if mapped != nil {
		defer cleanUp(mapped.removal.run)
		needed = append(needed, mapped.removal)
	}
	var container *removal
	var limited limited
	err = p.withImage(ctx, func(image *loadedImage) (err error) {
		container, limited, err = image.createContainer(ctx, l, name, network, access, needed)
		return err
	})
	if err != nil && mapped != nil && strings.Contains(err.Error(), mapped.path) {
		return 0, p.errRootOwned(mapped.source, errors.New("its daemon does not see the mounts that are made here"))
	} else if err != nil {
		return 0, err
	}
	defer cleanUp(container.run)
	defer context.AfterFunc(ctx, func() { _ = container.run() })()
	return limited.watch(ctx, l, func() (int, error) { return p.start(ctx, l, name) })
}

func (p *loadedImage) createNetwork(ctx context.Context, name string) (*removal, error) {
	// Neither gives the host an address on the network.
	option := "--disable-dns"
	if p.name == "docker" {
		option = "--opt=com.docker.network.bridge.inhibit_ipv4=true"
	}
	made, err := p.removeLater([]string{"network", "rm", name})
	if err == nil {
		err = made.create(p.command(ctx, "network", "create", "--internal", option, name), nil)
	}
	if err != nil {
		return nil, fmt.Errorf("making an internal network on %s: %w", p.name, err)
	}
	return made, nil
}

// start runs a created container and returns its exit code. That comes from the container's state,
// because the client's own exit code may report a failure of the client.
func (p *loadedImage) start(ctx context.Context, l Launch, name string) (int, error) {
	// Docker can't do without keys that detach, and its default, Ctrl-P, is one that people type.
	args := []string{"start", "--attach", "--detach-keys=ctrl-^,ctrl-_,ctrl-^,ctrl-_"}
	if l.Stdin != nil {
		args = append(args, "--interactive")
	}
	cmd := p.command(ctx, append(args, name)...)
	if p.name == "podman" && runtime.GOOS == "linux" {
		cmd.Dir = "/proc" // anywhere else, conmon leaves a file "oom" when memory runs out
	}
	streams := connect(cmd, l)
	if err := cmd.Start(); err != nil {
		return 0, fmt.Errorf("starting %s: %w", p.name, err)
	}
	running, ended := context.WithCancel(ctx)
	stop := relay(l, func(number syscall.Signal) {
		if number == syscall.SIGWINCH {
			_ = cmd.Process.Signal(number)
			return
		}
		// The container may not be running yet.
		for p.command(running, "kill", "--signal", strconv.Itoa(int(number)), name).Run() != nil && running.Err() == nil {
			time.Sleep(50 * time.Millisecond)
		}
	})
	clientErr := cmd.Wait()
	ended()
	stop()
	if !cmd.ProcessState.Exited() {
		streams.restoreTerminal()
	}
	var state struct {
		Status, Error string
		StartedAt     time.Time
		ExitCode      int
	}
	if err := p.query(ctx, &state, "container", "inspect", "--format", "{{json .State}}", name); err != nil {
		return 0, fmt.Errorf("asking %s how the container ended: %w", p.name, err)
	}
	switch {
	case state.Error != "" || state.StartedAt.IsZero():
		return 0, fmt.Errorf("%s could not start the container: %q", p.name, cmp.Or(state.Error, streams.stderrStart()))
	case state.Status != "exited" && state.Status != "stopped":
		return 0, fmt.Errorf("%s ended (%s) while the container was %s", p.name, cmd.ProcessState, state.Status)
	case cmd.ProcessState.ExitCode() != state.ExitCode:
		// Some of the container's output may be lost.
		return 0, fmt.Errorf("%s failed (%s) beside a container that exited with %d", p.name, cmd.ProcessState, state.ExitCode)
	case clientErr != nil && cmd.ProcessState.Success():
		return 0, fmt.Errorf("passing the container's input and output on: %w", clientErr)
	}
	return state.ExitCode, streams.execFailure(state.ExitCode, l.Command[0], p.config.Architecture)
}
