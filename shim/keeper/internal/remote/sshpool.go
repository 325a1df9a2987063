package remote

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/user"
	"path/filepath"
	"slices"
	"time"

	"github.com/skeema/knownhosts"
	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/agent"

	"github.com/imgtool/imgtool/shim/policyfile"
	"github.com/imgtool/imgtool/shim/secretfile"
)

const (
	// A plain sshd starts to drop connections at ten unfinished handshakes.
	maxHandshakes = 4
	maxIdle       = 8
	sshTimeout    = 30 * time.Second
)

// sshPool keeps connections between requests, since one git command makes several. Each carries
// one session at a time, which keeps clear of sshd's MaxSessions.
type sshPool struct {
	remote     *Remote
	login      string
	signer     ssh.Signer
	knownHosts []string
	handshakes chan struct{}
	idle       chan *ssh.Client
}

func newSSHPool(r *Remote, repository policyfile.Repository) (*sshPool, error) {
	p := &sshPool{
		remote: r, login: cmp.Or(r.address.User, repository.Credential.Username),
		handshakes: make(chan struct{}, maxHandshakes), idle: make(chan *ssh.Client, maxIdle),
	}
	if p.login == "" {
		me, err := user.Current()
		if err != nil {
			return nil, errors.New("the ssh URL needs a user, as in git@HOST:PATH")
		}
		p.login = me.Username
	}
	p.knownHosts = []string{repository.KnownHosts}
	if repository.KnownHosts == "" {
		home, _ := os.UserHomeDir()
		usual := []string{filepath.Join("/", home, ".ssh/known_hosts"), "/etc/ssh/ssh_known_hosts"}
		p.knownHosts = slices.DeleteFunc(usual, func(path string) bool {
			_, err := os.Stat(path)
			return err != nil
		})
	} else if _, err := readKnownHosts(p.knownHosts); err != nil {
		return nil, err
	}
	var err error
	p.signer, err = readKey(repository.Credential.SSHKey)
	return p, err
}

// readKnownHosts loads known_hosts files. It refuses a byte-order mark, which the library would
// take for part of the first host's name.
func readKnownHosts(paths []string) (*knownhosts.HostKeyDB, error) {
	for _, path := range paths {
		// A file that can't be read is reported below.
		text, _ := os.ReadFile(path)
		if bytes.HasPrefix(text, []byte("\ufeff")) || bytes.HasPrefix(text, []byte("\xff\xfe")) {
			return nil, fmt.Errorf("known_hosts %s starts with a byte-order mark, which ssh can't read either; save it as UTF-8 without one", path)
		}
	}
	hosts, err := knownhosts.NewDB(paths...)
	if err != nil {
		return nil, fmt.Errorf("reading known_hosts: %w", err)
	}
	return hosts, nil
}

// readKey loads a private key. For the empty path it returns nil, and the keeper's ssh agent signs.
func readKey(path string) (ssh.Signer, error) {
	if path == "" {
		if os.Getenv("SSH_AUTH_SOCK") == "" {
			return nil, errors.New("an ssh URL needs credential.ssh_key, or an ssh agent beside the keeper")
		}
		return nil, nil
	}
	pem, err := secretfile.Read(path)
	if err != nil {
		return nil, fmt.Errorf("reading ssh_key: %w", err)
	}
	signer, err := ssh.ParsePrivateKey([]byte(pem))
	if _, locked := errors.AsType[*ssh.PassphraseMissingError](err); locked {
		return nil, fmt.Errorf("ssh_key %s has a passphrase; use a deploy key without one, or load it into your ssh agent and leave ssh_key out", path)
	}
	if err != nil {
		return nil, fmt.Errorf("ssh_key %s is not a private key: %w", path, err)
	}
	return signer, nil
}

// session opens a session. Its connection goes back through release, or is closed.
func (p *sshPool) session(ctx context.Context) (*ssh.Client, *ssh.Session, error) {
	for {
		var client *ssh.Client
		var fresh bool
		select {
		case client = <-p.idle:
		default:
			var err error
			if client, fresh, err = p.dial(ctx); err != nil {
				return nil, nil, fmt.Errorf("reaching %s: %w", p.remote.URL, err)
			}
		}
		// A firewall may have silently dropped an idle connection.
		bounded, cancel := context.WithTimeout(ctx, sshTimeout)
		stop := context.AfterFunc(bounded, func() { _ = client.Close() })
		session, err := client.NewSession()
		stop()
		cancel()
		if err == nil {
			return client, session, nil
		}
		_ = client.Close()
		if fresh || ctx.Err() != nil {
			return nil, nil, fmt.Errorf("reaching %s: %w", p.remote.URL, err)
		}
	}
}

func (p *sshPool) release(client *ssh.Client) {
	select {
	case p.idle <- client:
	default:
		_ = client.Close()
	}
}

// dial returns a new connection, or one that was released while it waited for its turn.
func (p *sshPool) dial(ctx context.Context) (client *ssh.Client, fresh bool, err error) {
	select {
	case p.handshakes <- struct{}{}:
		defer func() { <-p.handshakes }()
	case client := <-p.idle:
		return client, false, nil
	case <-ctx.Done():
		return nil, false, ctx.Err()
	}
	ctx, cancel := context.WithTimeout(ctx, sshTimeout)
	defer cancel()
	config, err := p.config(ctx)
	if err != nil {
		return nil, false, err
	}
	at := p.remote.address.HostPort()
	conn, err := p.remote.network.DialTrusted(ctx, "tcp", at)
	if err != nil {
		return nil, false, err
	}
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	secured, channels, requests, err := ssh.NewClientConn(conn, at, config)
	switch {
	case knownhosts.IsHostUnknown(err):
		return nil, false, fmt.Errorf("the host key of %s is not known; put it in ~/.ssh/known_hosts, or in a file that the policy names as known_hosts", at)
	case knownhosts.IsHostKeyChanged(err):
		return nil, false, fmt.Errorf("the host key of %s differs from the known one; find out why before you change known_hosts", at)
	case err != nil:
		return nil, false, err
	}
	return ssh.NewClient(secured, channels, requests), true, nil
}

// config returns the settings of a new connection. They are valid until ctx ends, which closes the
// connection to the ssh agent.
func (p *sshPool) config(ctx context.Context) (*ssh.ClientConfig, error) {
	hosts, err := readKnownHosts(p.knownHosts)
	if err != nil {
		return nil, err
	}
	auth := ssh.PublicKeys(p.signer)
	if p.signer == nil {
		conn, err := new(net.Dialer).DialContext(ctx, "unix", os.Getenv("SSH_AUTH_SOCK"))
		if err != nil {
			return nil, fmt.Errorf("reaching the ssh agent: %w", err)
		}
		context.AfterFunc(ctx, func() { _ = conn.Close() })
		auth = ssh.PublicKeysCallback(agent.NewClient(conn).Signers)
	}
	return &ssh.ClientConfig{
		User: p.login, Auth: []ssh.AuthMethod{auth},
		HostKeyCallback: hosts.HostKeyCallback(), HostKeyAlgorithms: hosts.HostKeyAlgorithms(p.remote.address.HostPort()),
	}, nil
}

func (p *sshPool) Close() {
	for {
		select {
		case client := <-p.idle:
			_ = client.Close()
		default:
			return
		}
	}
}
