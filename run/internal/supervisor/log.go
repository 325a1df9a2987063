package supervisor

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/imgtool/imgtool/run/internal/api"
	"github.com/imgtool/imgtool/run/internal/spool"
	"github.com/imgtool/imgtool/shim/audit"
)

// daemonLog is the audit log as a run's keeper sees it.
type daemonLog struct {
	daemon *api.Client
	name   string
}

func (l daemonLog) Check() error { return l.call("GET /v1/log/check", nil) }

func (l daemonLog) Append(record audit.Record) error {
	return spool.OnFailure(l.call("POST /v1/runs/"+l.name+"/records", record), record)
}

func (l daemonLog) call(route string, request any) error {
	ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
	defer cancel()
	err := l.daemon.Call(ctx, route, request, nil)
	if errors.Is(err, api.ErrDown) {
		return fmt.Errorf("this can't be recorded, since %w; try again once the owner has run imgtool daemon start", err)
	}
	return err
}
