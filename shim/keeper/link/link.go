// Package link is the container's side of the keeper: the variables that name one, the hello, the
// loopback relay, and the variables, names and certificates that send clients through it. The
// entrypoint links it, so it holds no HTTP or YAML code.
package link

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"strings"
	"time"

	"github.com/imgtool/imgtool/internal/features"
	"github.com/imgtool/imgtool/shim/keeper/internal/wire"
)

// Variables that a launcher sets.
const (
	// EnvAddress is the path of the keeper's Unix socket, or HOST:PORT.
	EnvAddress = "SANDBOX_KEEPER"
	// EnvToken is the keeper's token.
	EnvToken = "SANDBOX_KEEPER_TOKEN" //nolint:gosec // a variable's name
)

// The ways in which an exchange fails, for errors.Is.
var (
	ErrUnreachable = errors.New("the keeper is unreachable")
	ErrVersion     = errors.New("the keeper is of an incompatible version")
	ErrToken       = errors.New("the keeper refuses the token")
	ErrRefused     = errors.New("the keeper refuses")
)

// timeout bounds a dial, and a whole hello or report.
const timeout = 10 * time.Second

// Keeper is a keeper as a container knows it.
type Keeper struct {
	Address string
	Token   string
}

// FromEnv returns the keeper that the variables name, or nil. A token alone names one too, which
// is then unreachable: a launcher that lost the address gets a refusal.
func FromEnv(getenv func(string) string) *Keeper {
	// The token may come from a file, so it is trimmed as the keeper trims its own.
	k := Keeper{strings.TrimSpace(getenv(EnvAddress)), strings.TrimSpace(strings.TrimPrefix(getenv(EnvToken), "\ufeff"))}
	if k == (Keeper{}) {
		return nil
	}
	return &k
}

// Socket returns the path of the keeper's Unix socket, or "" for a keeper on TCP.
func (k *Keeper) Socket() string {
	if network, name := wire.Endpoint(k.Address); network == "unix" {
		return name
	}
	return ""
}

// Hello asks the keeper to admit a launch.
func (k *Keeper) Hello(ctx context.Context) (*Session, error) {
	reply, err := k.exchange(ctx, wire.Hello, nil)
	if err != nil {
		return nil, err
	}
	return &Session{keeper: k, reply: reply}, nil
}

// Report puts one line of the toolgap file into the keeper's audit log, and returns once it is
// there.
func (k *Keeper) Report(ctx context.Context, record []byte) error {
	if !json.Valid(record) {
		return errors.New("not a toolgap record")
	}
	_, err := k.exchange(ctx, wire.Denial, record)
	return err
}

func (k *Keeper) exchange(ctx context.Context, purpose string, payload json.RawMessage) (wire.Reply, error) {
	var reply wire.Reply
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	conn, err := k.dial(ctx, purpose, features.Current)
	if err != nil {
		return reply, err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()

	if payload != nil {
		// A keeper that refuses stops reading, and its reply says why.
		_ = wire.Write(conn, payload)
	}
	switch err := wire.Read(conn, wire.MaxFrame, &reply); {
	case err != nil && ctx.Err() != nil:
		return reply, fmt.Errorf("%w: %s does not answer", ErrUnreachable, k.Address)
	case err != nil:
		return reply, fmt.Errorf("%w: %s answers: %w", ErrUnreachable, k.Address, err)
	case !wire.Released(reply.Version) || reply.Error == wire.BadVersion:
		return reply, fmt.Errorf("%w: it speaks version %d and this gate version %d", ErrVersion, reply.Version, wire.Version)
	case reply.Error == wire.BadToken:
		return reply, ErrToken
	case reply.Error != "":
		return reply, fmt.Errorf("%w: %s", ErrRefused, reply.Detail)
	}
	return reply, nil
}

func (k *Keeper) dial(ctx context.Context, purpose string, offered features.Set) (net.Conn, error) {
	if k.Address == "" {
		return nil, fmt.Errorf("%w: %s is set and %s is not", ErrUnreachable, EnvToken, EnvAddress)
	}
	network, name := wire.Endpoint(k.Address)
	conn, err := (&net.Dialer{Timeout: timeout}).DialContext(ctx, network, name)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrUnreachable, err)
	}
	greeting := wire.Greeting{Version: wire.Version, Token: k.Token, Purpose: purpose, Features: offered}
	if err := wire.Write(conn, greeting); err != nil {
		_ = conn.Close()
		return nil, fmt.Errorf("%w: %w", ErrUnreachable, err)
	}
	return conn, nil
}
