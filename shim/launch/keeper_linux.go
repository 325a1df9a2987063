package launch

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/imgtool/imgtool/shim/gate"
	"github.com/imgtool/imgtool/shim/internal/toolgap"
	"github.com/imgtool/imgtool/shim/keeper/link"
	"github.com/imgtool/imgtool/shim/launch/internal/follow"
)

const (
	reportInterval = 200 * time.Millisecond
	// flushTimeout bounds the wait for the keeper once the command has ended.
	flushTimeout = 10 * time.Second
)

// connectKeeper says hello, starts the relay for as long as this process lives, and points the
// command's variables at it.
func connectKeeper(keeper *link.Keeper) (*link.Relay, *Refusal) {
	session, err := keeper.Hello(context.Background())
	if err != nil {
		return nil, refuse(CheckKeeper, keeperRemedy(err), "%v", err)
	}
	relay, err := session.Relay(context.Background())
	if err != nil {
		return nil, refuse(CheckKeeper, "correct the container's set-up", "%v", err)
	}
	env := relay.Environ(os.Environ())
	os.Clearenv()
	for _, entry := range env {
		name, value, _ := strings.Cut(entry, "=")
		_ = os.Setenv(name, value) // fails only for an entry that has no name
	}
	return relay, nil
}

func keeperRemedy(err error) string {
	switch {
	case errors.Is(err, link.ErrVersion):
		return "use a keeper and an image from the same release of imgtool"
	case errors.Is(err, link.ErrToken):
		return "set " + link.EnvToken + " to the keeper's token"
	case errors.Is(err, link.ErrRefused):
		return "see the keeper's output, and check its log with imgtool audit verify"
	case os.Getenv(gate.EnvEgress) == EgressNftables:
		return "start the keeper, check " + link.EnvAddress + ", and put a keeper's TCP address in " + gate.EnvEgressAllow
	}
	return "start the keeper and check " + link.EnvAddress
}

// reportDenials passes the shim's new records on to the keeper, since the shim has no network code.
// The function that it returns sends the last of them.
func reportDenials(keeper *link.Keeper) (flush func()) {
	file := follow.FromEnd(toolgapFile())
	ctx, cancel := context.WithCancel(context.Background())
	report := func(line []byte) error {
		var record toolgap.Record
		if json.Unmarshal(line, &record) == nil && record.Kind == toolgap.KindGitDeny {
			// Only an absent keeper is worth another try; it would refuse the same record again.
			if err := keeper.Report(ctx, line); errors.Is(err, link.ErrUnreachable) {
				return err
			}
		}
		return nil
	}
	ended, last := make(chan struct{}), make(chan error, 1)
	go func() {
		for tick := time.Tick(reportInterval); ; {
			select {
			case <-tick:
				_ = file.Read(report)
			case <-ended:
				last <- file.Read(report)
				return
			}
		}
	}()
	return func() {
		defer cancel()
		close(ended)
		select {
		case err := <-last:
			if err != nil {
				warn("some denials are not in the audit log: %v", err)
			}
		case <-time.After(flushTimeout):
			warn("some denials are not in the audit log: they were not sent in %v", flushTimeout)
		}
	}
}

// toolgapFile returns the file for the shim's records. If the configured one is not writable, as
// under a user that the image wasn't made for, it points the shim at a temporary one.
func toolgapFile() string {
	name := os.Getenv(gate.EnvToolgap)
	if !writable(name) {
		name = filepath.Join(os.TempDir(), "toolgap.jsonl")
		_ = os.Setenv(gate.EnvToolgap, name)
	}
	return name
}
