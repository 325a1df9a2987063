// Package keeper is a container's one way out. It runs outside the container, holds the credentials
// of repositories and services, applies the rule table to every push and egress.allow to every
// connection, and writes the audit log.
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

	"github.com/imgtool/imgtool/internal/features"
	"github.com/imgtool/imgtool/internal/live"
	"github.com/imgtool/imgtool/internal/named"
	"github.com/imgtool/imgtool/internal/needs"
	"github.com/imgtool/imgtool/shim/audit"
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
	// Notices, if not nil, gets a line for each warning, refusal and failure.
	Notices io.Writer
	// Run is the keeper's name in the audit log. Empty means a random one.
	Run string
	// Named is set by imgtool for a named run.
	Named *named.Keeper
	// Canary, unless zero, is a second port on which the caller answers, and which only the agent's egress
	// policy closes.
	Canary uint16
	// Attaches has the entrypoint wait with its command until a client attaches to it through Exec.
	Attaches bool
}

// dependencies holds the resolver, the proxy setting and the limits, so that tests can replace
// them.
type dependencies struct {
	lookup func(ctx context.Context, name string) ([]netip.Addr, error)
	proxy  func(*url.URL) (*url.URL, error)
	// greetingTimeout bounds the exchange that opens a connection, headerTimeout the wait for a
	// request's header, stallTimeout one read or write of a body, and idleTimeout the silence in a
	// tunnel.
	greetingTimeout, headerTimeout, stallTimeout, idleTimeout time.Duration
	// maxConnections and maxPushes limit how many are served at one time.
	maxConnections, maxPushes int
}

func defaultDependencies() dependencies {
	return dependencies{
		lookup: func(ctx context.Context, name string) ([]netip.Addr, error) {
			return net.DefaultResolver.LookupNetIP(ctx, "ip", name)
		},
		proxy:           httpproxy.FromEnvironment().ProxyFunc(),
		greetingTimeout: 10 * time.Second,
		headerTimeout:   time.Minute,
		stallTimeout:    5 * time.Minute,
		idleTimeout:     time.Hour,
		maxConnections:  1024,
		maxPushes:       128,
	}
}

// Keeper serves one policy.
type Keeper struct {
	dependencies
	token   string
	journal *journal.Journal
	masked  *secrets.Set
	network *outbound.Network
	egress  *proxy.Proxy
	routes  *routes
	// needed is what the policy needs of a gate.
	needed features.Set

	// isNamed is set if access may change, under the lock changing. authorityFile may be empty.
	isNamed       bool
	access        live.Value[*access]
	changing      sync.Mutex
	authorityFile string
	// watched is set if the entrypoint follows those changes, and followed is how far it has. Before
	// the hello, neither watched nor cannotWatch is set.
	watched, cannotWatch atomic.Bool
	followed             live.Value[int]

	// visitors holds the connections to published ports, if publishes is set.
	visitors  chan visitor
	publishes atomic.Bool
	attaches  bool
	canary    uint16
	// admitted is called at each hello that passes.
	admitted func()

	lifetime context.Context
	stop     context.CancelFunc
	// inFlight is read-locked by whatever may write to the log or a mirror, so that Close can wait
	// for it.
	inFlight sync.RWMutex
	// launchRecorded is set from RecordLaunch until that launch's hello, so that the launch is
	// logged once.
	launchRecorded atomic.Bool
	// These are semaphores: for relayed connections, for denial reports being read, and for requests
	// that wait for the owner.
	connectionSlots, reportSlots, askSlots chan struct{}
}

// New reads the credentials and checks the audit log. It starts no process and connects to nothing.
// The error for a log with a broken chain matches audit.ErrBroken.
func New(config Config) (*Keeper, error) { return newKeeper(config, defaultDependencies()) }

func newKeeper(config Config, deps dependencies) (*Keeper, error) {
	if len(config.Token) < minToken || len(config.Token) > maxToken {
		return nil, fmt.Errorf("the keeper's token must be %d to %d bytes long; make one with openssl rand -hex 32", minToken, maxToken)
	}
	var err error
	if config.StateDir, err = filepath.Abs(cmp.Or(config.StateDir, os.TempDir())); err != nil {
		return nil, err
	}
	masked := new(secrets.Set)
	masked.Keep(config.Token)
	k := &Keeper{
		dependencies: deps, token: config.Token, masked: masked, canary: config.Canary, attaches: config.Attaches,
		needed:          needs.Of(config.Policy),
		visitors:        make(chan visitor),
		admitted:        func() {},
		connectionSlots: make(chan struct{}, deps.maxConnections),
		reportSlots:     make(chan struct{}, 8),
		askSlots:        make(chan struct{}, maxAsks),
	}
	if k.journal, err = journal.Open(config.Audit, config.Notices, masked); err != nil {
		return nil, err
	}
	k.journal.Run = cmp.Or(config.Run, k.journal.Run)
	var answers named.Answers
	if config.Named != nil {
		k.isNamed, k.authorityFile, answers = true, config.Named.AuthorityFile, config.Named.Answers
		k.journal.Logs = append(k.journal.Logs, config.Named.Log)
		k.admitted = sync.OnceFunc(config.Named.Admitted)
	}
	k.publishes.Store(k.isNamed || k.attaches)
	k.lifetime, k.stop = context.WithCancel(context.Background())
	k.network = &outbound.Network{Lookup: deps.lookup, Proxy: deps.proxy}
	k.egress = &proxy.Proxy{Network: k.network, Journal: k.journal, Lifetime: k.lifetime, Idle: deps.idleTimeout}
	var first *access
	if k.routes, err = k.newRoutes(config, k.network, masked); err == nil {
		first, err = k.newAccess(&access{}, config.Policy, answers)
	}
	if err == nil {
		err = k.writeAuthority(first)
	}
	if err != nil {
		k.stop()
		return nil, err
	}
	k.use(first)
	for _, warning := range k.openForges(first) {
		k.journal.Warn(warning)
	}
	if k.isNamed && config.Named.Made != nil {
		config.Named.Made(changes{k})
	}
	return k, nil
}

// Launch describes a container that is about to start.
type Launch struct {
	Image, Digest string
	// Command is the command line. Only its program is recorded, since arguments hold prompts,
	// scripts and secrets.
	Command []string
	// Policy is the policy's digest, Workspace a folder of this machine, and User whoever launches.
	Policy, Workspace, User string
}

// RecordLaunch puts a launch into the audit log. After an error the launch must not go ahead.
func (k *Keeper) RecordLaunch(launch Launch) error {
	if err := k.journal.Check(); err != nil {
		return err
	}
	k.launchRecorded.Store(true)
	return k.journal.Record(audit.Record{
		Kind: audit.Launch, Outcome: audit.Allowed, Target: launch.Image, Digest: launch.Digest,
		Argv: program(launch.Command), Policy: launch.Policy, Workspace: launch.Workspace, User: launch.User,
	})
}

func program(command []string) []string { return toolgap.Redact(command[:min(1, len(command))]) }

// RecordEnd puts the end of a launch into the audit log: its exit code, or why it has none.
func (k *Keeper) RecordEnd(code int, failure error) {
	record := audit.Record{Kind: audit.End, ExitCode: &code}
	if failure != nil {
		record.ExitCode, record.Detail = nil, failure.Error()
	}
	k.journal.Note(record)
}

// RecordDBusRefusal puts a message that dbus.allow stopped into the audit log. It works after Close too.
func (k *Keeper) RecordDBusRefusal(message string) {
	k.journal.Note(audit.Record{Kind: audit.DBus, Outcome: audit.Refused, Target: message, Rule: "dbus.allow"})
}

// Pushed returns the refs that have arrived at the policy's repository of that URL, each with its
// last value. It works after Close too.
func (k *Keeper) Pushed(url string) map[string]string {
	if r := k.routes.lookUp(url); r != nil {
		return r.pushes.Pushed()
	}
	return nil
}

// Close stops every Serve, ends all connections and git processes, and removes the keeper's files.
func (k *Keeper) Close() error {
	k.stop()
	k.inFlight.Lock()
	defer k.inFlight.Unlock()
	var errs []error
	for _, r := range k.routes.all {
		r.upstream.Close()
		errs = append(errs, r.pushes.Mirror.Close())
	}
	return errors.Join(errs...)
}

// whileRunning runs f unless the keeper has stopped. Close waits for f to return.
func (k *Keeper) whileRunning(f func()) {
	k.inFlight.RLock()
	defer k.inFlight.RUnlock()
	if k.lifetime.Err() == nil {
		f()
	}
}
