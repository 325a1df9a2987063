package agentrun

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/imgtool/imgtool/images/engine"
	"github.com/imgtool/imgtool/shim/keeper"
	"github.com/imgtool/imgtool/shim/keeper/link"
)

const (
	// keeperSocket is where the container sees the keeper.
	keeperSocket  = "/run/deny-gate/keeper.sock"
	scratchPrefix = "imgtool-run-"
	// resolverConfig names the entrypoint's DNS server.
	resolverConfig = "nameserver 127.0.0.86\n"
	// authorityFile is where OpenSSL, GnuTLS and Go find the keeper's certificate with no variable.
	// Its name is the hash of the certificate's subject, as openssl x509 -hash prints it.
	authorityFile = "/etc/ssl/certs/09aec911.0"
)

// Keeper describes the keeper of one launch.
type Keeper struct {
	// Config gets its Token and StateDir from WithKeeper.
	Config keeper.Config
	// Launch is what the audit log says of the launch.
	Launch keeper.Launch

	// started, if set, gets the keeper before the container starts.
	started func(*keeper.Keeper)
}

// remote is an image on an engine that runs the keeper too, as a cluster does. Such an engine applies the
// timeout itself.
type remote interface {
	RunWithKeeper(context.Context, engine.Launch, keeper.Config, keeper.Launch) (int, error)
}

// WithKeeper runs a launch with no network and no capabilities, beside a keeper that no other
// launch can reach: its socket lies in a private folder, and its token is new. The keeper and the
// folder are gone when it returns.
func WithKeeper(ctx context.Context, prepared engine.Prepared, launch engine.Launch, with Keeper) (code int, err error) {
	if cluster, isRemote := prepared.(remote); isRemote {
		return cluster.RunWithKeeper(ctx, launch, with.Config, with.Launch)
	}
	folder, err := os.MkdirTemp("", scratchPrefix)
	if err != nil {
		return 0, fmt.Errorf("making the keeper's folder: %w; set TMPDIR", err)
	}
	defer func() { err = errors.Join(err, os.RemoveAll(folder)) }()

	with.Config.Token, with.Config.StateDir = rand.Text(), folder
	// A named run's keeper adds to this file when its policy gains a host.
	authority := filepath.Join(folder, "authority.pem")
	if with.Config.Named != nil {
		with.Config.Named.AuthorityFile = authority
	}
	k, err := keeper.New(with.Config)
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, k.Close()) }()
	socket := filepath.Join(folder, "keeper.sock")
	listener, err := keeper.Listen(ctx, socket)
	if err != nil {
		return 0, fmt.Errorf("%w (TMPDIR names it)", err)
	}
	defer listener.Close()
	if err := k.RecordLaunch(with.Launch); err != nil {
		return 0, err
	}
	defer func() { k.RecordEnd(code, err) }()
	if with.started != nil {
		with.started(k)
	}
	// If the keeper stops, the container is left with no way out, which it reports itself.
	go func() { _ = k.Serve(listener) }()

	// Podman would copy this machine's hosts file, whose addresses have no route in the container.
	hosts := "127.0.0.1\tlocalhost " + cmp.Or(launch.Hostname, "sandbox") + "\n::1\tlocalhost\n"
	files := texts{folder, &launch}
	err = errors.Join(files.mount("/etc/hosts", []byte(hosts)), files.mount("/etc/resolv.conf", []byte(resolverConfig)))
	if with.Config.Named == nil {
		err = errors.Join(err, files.mount(authorityFile, k.Authority()))
	} else if !files.isCovered(authorityFile) {
		launch.Mounts = append(slices.Clip(launch.Mounts), engine.Mount{Source: authority, Target: authorityFile, ReadOnly: true})
	}
	if err != nil {
		return 0, err
	}
	launch.Network, launch.DropCaps = engine.NoNetwork, true
	launch.Mounts = append(slices.Clip(launch.Mounts), engine.Mount{Source: socket, Target: keeperSocket, ReadOnly: true})
	launch.Env = append(slices.Clip(launch.Env), link.EnvAddress+"="+keeperSocket, link.EnvToken+"="+with.Config.Token)
	return prepared.Run(ctx, launch)
}
