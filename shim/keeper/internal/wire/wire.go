// Package wire holds the frames with which every connection to a keeper opens. A frame is the word
// "keeper", the length of what follows in eight hex digits, and a JSON object. That shape, and the
// version and error fields, stay the same in every release, so that two releases can tell each
// other that they differ. Each end ignores the fields that it doesn't know.
package wire

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/imgtool/imgtool/internal/features"
)

// Version is the newest version of the exchange. Something new that an end can do is a feature, not
// a new version, which the keepers of earlier releases would refuse.
const Version = 1

// Released reports whether this release speaks a version: it speaks all up to its own.
func Released(version int) bool { return version >= 1 && version <= Version }

// Agree returns the features that both this end and the other have. An end that names none is of
// release 1.
func Agree(offered features.Set) features.Set {
	if len(offered) == 0 {
		offered = features.Release1
	}
	return features.Current.Common(offered)
}

// RelayHost is the relay's own loopback address, which NO_PROXY can name apart from 127.0.0.1.
const RelayHost = "127.0.0.86"

// RelayPort is the relay's port, unless that is taken.
const RelayPort = "28686"

// The largest frames.
const (
	MaxGreeting = 4 << 10
	MaxFrame    = 1 << 20
)

// What a connection is for.
const (
	// Hello is answered with a Reply.
	Hello = "hello"
	// Relay gets no reply; HTTP follows.
	Relay = "relay"
	// Denial is followed by a frame with a toolgap record, and answered with a Reply.
	Denial = "denial"
	// Accept is answered with a Reply once somebody connects to a published port, or runs imgtool exec.
	// That connection's bytes follow.
	Accept = "accept"
	// Watch is answered with a Reply at once and after each change, which holds Reachable, Authority and
	// Placeholders. The entrypoint sends an empty object when it has followed one.
	Watch = "watch"
	// Canary is answered with a Reply whose Port is the keeper's canary. It leaves no record.
	Canary = "canary"
)

// Greeting is a connection's first frame.
type Greeting struct {
	Version int    `json:"version"`
	Token   string `json:"token"`
	Purpose string `json:"purpose"`
	// Features are what the gate can do. A relay repeats those that the hello agreed on.
	Features features.Set `json:"features,omitempty"`
}

// Why a keeper refuses.
const (
	BadVersion = "version"
	BadToken   = "token"
	BadRequest = "request"
	BadAudit   = "audit"
	// BadGate is a gate that can't enforce the keeper's policy.
	BadGate = "gate"
)

// Reply is the keeper's answer.
type Reply struct {
	Version int    `json:"version"`
	Error   string `json:"error,omitempty"`
	Detail  string `json:"detail,omitempty"`
	// Features are those that both ends have. Neither end uses any other.
	Features features.Set `json:"features,omitempty"`
	// Routes are the repositories' URLs in their usual spellings, for a gate without real URLs.
	Routes []Route `json:"routes,omitempty"`
	// Local are the loopback hosts that mean the container itself, as the policy claims no port of
	// them.
	Local []string `json:"local,omitempty"`

	// Authority holds the PEM certificates with which the keeper ends TLS. A change only appends to it.
	Authority string `json:"authority,omitempty"`
	// Reachable are the keeper's own hosts and then the allowed ones, as egress.allow spells them.
	Reachable []string `json:"reachable,omitempty"`
	// Placeholders are the variables that hold a dummy in place of a secret, or NAME=VALUE. Each
	// applies only if the variable is not set yet.
	Placeholders []string `json:"placeholders,omitempty"`
	// Network is the keeper's NetworkNamespace.
	Network string `json:"network,omitempty"`
	// Publishes asks the entrypoint to Accept. Port or Exec answers that.
	Publishes bool   `json:"publishes,omitempty"`
	Port      uint16 `json:"port,omitempty"`
	Exec      bool   `json:"exec,omitempty"`
	// Attach, at the hello, has the command wait for imgtool to attach. To Accept, it is such a client.
	Attach bool `json:"attach,omitempty"`
	// Changes asks the entrypoint to Watch.
	Changes bool `json:"changes,omitempty"`
}

// Route says at which path the keeper serves the URLs that start with a prefix.
type Route struct {
	Prefix string `json:"prefix"`
	Path   string `json:"path"`
}

// NetworkNamespace names this process's network namespace, or is empty where there are none.
func NetworkNamespace() string {
	name, _ := os.Readlink("/proc/self/ns/net")
	return name
}

// SSHPath starts the path at which the keeper serves a repository that git knows by an ssh URL.
// That URL follows, in unpadded URL-safe base64. A GET of just that path answers 204 for a listed
// repository, and 421 for one that a real ssh may reach.
const SSHPath = "/ssh/"

// LookupPath, followed by a name, is asked of the relay to log that the name was not resolved.
const LookupPath = "/lookup/"

// RulesPath is where the keeper serves the text of deny-gate rules.
const RulesPath = "/rules"

// AskPath is where the keeper takes deny-gate ask, with target, why and timeout in the query. It answers
// with one line: 200 for a target that is allowed, and 403 for one that is not.
const AskPath = "/ask"

// MaxAskTimeout is the longest that a request waits for its answer.
const MaxAskTimeout = time.Hour

// ErrNoFrame is returned for bytes of some other protocol.
var ErrNoFrame = errors.New("not the keeper's protocol")

const magic = "keeper"

// Write sends one frame.
func Write(w io.Writer, v any) error {
	body, err := json.Marshal(v)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintf(w, "%s%08x%s", magic, len(body), body)
	return err
}

// Read takes one frame from r, and not a byte more.
func Read(r io.Reader, limit uint64, v any) error {
	var head [len(magic) + 8]byte
	if _, err := io.ReadFull(r, head[:]); err != nil {
		return err
	}
	digits, found := strings.CutPrefix(string(head[:]), magic)
	size, err := strconv.ParseUint(digits, 16, 32)
	if !found || err != nil {
		return ErrNoFrame
	}
	if size > limit {
		return fmt.Errorf("a frame of %d bytes is past the limit of %d", size, limit)
	}
	body := make([]byte, size)
	if _, err := io.ReadFull(r, body); err != nil {
		return err
	}
	return json.Unmarshal(body, v)
}

// Endpoint splits a keeper's address, which is a Unix socket's path or HOST:PORT, for package net.
func Endpoint(address string) (network, name string) {
	if hostPort, found := strings.CutPrefix(address, "tcp://"); found {
		return "tcp", hostPort
	}
	path, found := strings.CutPrefix(address, "unix:")
	if found || strings.Contains(address, "/") || !strings.Contains(address, ":") {
		return "unix", strings.TrimPrefix(path, "//")
	}
	return "tcp", address
}
