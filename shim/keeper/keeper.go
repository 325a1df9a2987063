// Package keeper is a container's one way out. It runs outside the container, holds the credentials,
// applies the rule table to every push and egress.allow to every connection, and writes the audit log.
package keeper

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"net/url"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/net/http/httpproxy"

	"github.com/imgtool/imgtool/shim/audit"
	"github.com/imgtool/imgtool/shim/egress"
	"github.com/imgtool/imgtool/shim/internal/toolgap"
	"github.com/imgtool/imgtool/shim/keeper/internal/journal"
	"github.com/imgtool/imgtool/shim/keeper/internal/outbound"
	"github.com/imgtool/imgtool/shim/keeper/internal/proxy"
	"github.com/imgtool/imgtool/shim/keeper/internal/secrets"
	"github.com/imgtool/imgtool/shim/policyfile"
)

const (
	minToken = 16
	maxToken = 512
)

// Config is what a keeper is started with.
type Config struct {
	Policy *policyfile.File
	// Token is what every connection must show: 16 to 512 bytes.
	Token string
	// Audit is the audit log's path. Empty means no log.
	Audit string
	// StateDir is where copies of the repositories are kept, each in a private folder, until Close.
	// Empty means the folder for temporary files.
	StateDir string
	// Notices, if not nil, gets a line for each refusal and failure.
	Notices io.Writer
}

// surroundings are what tests replace.
type surroundings struct {
	lookup func(ctx context.Context, name string) ([]netip.Addr, error)
	proxy  func(*url.URL) (*url.URL, error)
	// greeting bounds the exchange that opens a connection, header the wait for a request's header,
	// stall one read or write of a body, and idle the silence in a tunnel.
	greeting, header, stall, idle time.Duration
	// connections and pushes are the most at one time.
	connections, pushes int
}

func realSurroundings() surroundings {
	return surroundings{
		lookup: func(ctx context.Context, name string) ([]netip.Addr, error) {
			return net.DefaultResolver.LookupNetIP(ctx, "ip", name)
		},
		proxy:    httpproxy.FromEnvironment().ProxyFunc(),
		greeting: 10 * time.Second, header: time.Minute, stall: 5 * time.Minute, idle: time.Hour,
		connections: 1024, pushes: 128,
	}
}

// Keeper serves one policy.
type Keeper struct {
	surroundings
	token   string
	journal *journal.Journal
	rules   outbound.Rules
	egress  *proxy.Proxy
	routes  *routes

	lifetime context.Context
	stop     context.CancelFunc
	// busy is held for reading by all that may write to the log or a mirror, so Close can wait for it.
	busy sync.RWMutex
	// announced is set from RecordLaunch until that launch's hello.
	announced atomic.Bool
	// open and reporting hold a value for each relayed connection and each denial being read.
	open, reporting chan struct{}
}

// New reads the credentials and checks the audit log. It starts no process and connects to nothing.
// The error for a log with a broken chain matches audit.ErrBroken.
func New(config Config) (*Keeper, error) { return newKeeper(config, realSurroundings()) }

func newKeeper(config Config, around surroundings) (*Keeper, error) {
	if len(config.Token) < minToken || len(config.Token) > maxToken {
		return nil, fmt.Errorf("the keeper's token must be %d to %d bytes long; make one with openssl rand -hex 32", minToken, maxToken)
	}
	rules, err := egress.ParseAll(config.Policy.Egress.Allow)
	if err != nil {
		return nil, err
	}
	if config.StateDir, err = filepath.Abs(cmp.Or(config.StateDir, os.TempDir())); err != nil {
		return nil, err
	}
	known := new(secrets.Set)
	known.Keep(config.Token)
	k := &Keeper{
		surroundings: around, token: config.Token, rules: rules,
		open: make(chan struct{}, around.connections), reporting: make(chan struct{}, 8),
	}
	if k.journal, err = journal.Open(config.Audit, config.Notices, known); err != nil {
		return nil, err
	}
	k.lifetime, k.stop = context.WithCancel(context.Background())
	network := &outbound.Network{Rules: rules, Lookup: around.lookup, Proxy: around.proxy}
	k.egress = &proxy.Proxy{Network: network, Journal: k.journal, Lifetime: k.lifetime, Idle: around.idle}
	if k.routes, err = k.newRoutes(config, network, known); err != nil {
		k.stop()
		return nil, err
	}
	return k, nil
}

// Launch describes a container that is about to start.
type Launch struct {
	Image, Digest string
	// Of Command only the program is recorded: arguments hold prompts, scripts and secrets.
	Command []string
}

// RecordLaunch puts a launch into the audit log. After an error the launch must not go ahead.
func (k *Keeper) RecordLaunch(launch Launch) error {
	if err := k.journal.Check(); err != nil {
		return err
	}
	k.announced.Store(true)
	return k.journal.Record(audit.Record{
		Kind: audit.Launch, Outcome: audit.Allowed, Target: launch.Image, Digest: launch.Digest,
		Argv: toolgap.Redact(launch.Command[:min(1, len(launch.Command))]),
	})
}

// Close stops every Serve, ends all connections and git processes, and removes the keeper's files.
func (k *Keeper) Close() error {
	k.stop()
	k.busy.Lock()
	defer k.busy.Unlock()
	var errs []error
	for _, r := range k.routes.all {
		r.upstream.Close()
		errs = append(errs, r.pushes.Mirror.Close())
	}
	return errors.Join(errs...)
}

// work runs f unless the keeper has stopped.
func (k *Keeper) work(f func()) {
	k.busy.RLock()
	defer k.busy.RUnlock()
	if k.lifetime.Err() == nil {
		f()
	}
}
