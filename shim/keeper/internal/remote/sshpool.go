package remote

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os/user"
	"strings"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/imgtool/imgtool/shim/keeper/internal/outbound"
	"github.com/imgtool/imgtool/shim/keeper/internal/shared"
	"github.com/imgtool/imgtool/shim/policyfile"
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
	keys       *sshKeys
	handshakes chan struct{}
	idle       chan *ssh.Client
}

// sshKeysKey is equal for those of one keeper's repositories that name the same files.
type sshKeysKey struct {
	keeper          *outbound.Network
	key, knownHosts string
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
	var err error
	p.keys, err = shared.Get(sshKeysKey{r.network, repository.Credential.SSHKey, repository.KnownHosts},
		func() (*sshKeys, error) { return newSSHKeys(repository.Credential.SSHKey, repository.KnownHosts) })
	return p, err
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
		bounded, cancel := context.WithTimeoutCause(ctx, sshTimeout, silenceError(sshTimeout))
		stop := context.AfterFunc(bounded, func() { _ = client.Close() })
		session, err := client.NewSession()
		stop()
		cancel()
		if err == nil {
			return client, session, nil
		}
		_ = client.Close()
		if fresh || ctx.Err() != nil {
			return nil, nil, fmt.Errorf("reaching %s: %w", p.remote.URL, orSilence(bounded, err))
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
		return nil, false, context.Cause(ctx)
	}
	ctx, cancel := context.WithTimeoutCause(ctx, sshTimeout, silenceError(sshTimeout))
	defer cancel()
	at := p.remote.address.HostPort()
	config, err := p.keys.config(ctx, p.login, at)
	if err != nil {
		return nil, false, err
	}
	conn, err := p.remote.network.DialTrusted(ctx, "tcp", at)
	if err != nil {
		return nil, false, orSilence(ctx, err)
	}
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	secured, channels, requests, err := ssh.NewClientConn(conn, at, config)
	if err != nil {
		if strings.Contains(err.Error(), "unable to authenticate") {
			err = fmt.Errorf("it refuses the keeper's ssh key for the user %s; check that the key "+
				"is registered there, or that its certificate is valid and names that user", p.login)
		}
		return nil, false, orSilence(ctx, err)
	}
	return ssh.NewClient(secured, channels, requests), true, nil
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
