// Package daemon is the one owner of a user's named runs: of their list, their waiting requests and
// their audit log. It holds no credential and no container, so it can be killed and replaced at any time.
package daemon

import (
	"context"
	"crypto/rand"
	"errors"
	"net/http"
	"os"
	"os/signal"
	"sync"
	"syscall"
	"time"

	"github.com/imgtool/imgtool/internal/history"
	"github.com/imgtool/imgtool/run/internal/api"
	"github.com/imgtool/imgtool/run/internal/state"
	"github.com/imgtool/imgtool/shim/audit"
)

// Daemon serves the command line, the supervisors and the dashboard.
type Daemon struct {
	token, logPath string
	log            *history.Log
	// lifetime ends when the daemon is told to stop.
	lifetime context.Context
	stop     context.CancelFunc

	// answering keeps the answers in order on their way to the supervisors. It is taken before mu.
	answering sync.Mutex
	// mu is held for each record, so nothing that may read the whole log is done under it.
	mu   sync.Mutex
	runs map[string]*run
	// unspooled are the ends that wait for room on the disk.
	unspooled []audit.Record
	// changed is closed and replaced at each change.
	changed chan struct{}
}

// Main runs the daemon, which holds the lock on its folder, until it is told to stop.
func Main(lock *os.File) (err error) {
	defer lock.Close()
	api.Version()
	d := &Daemon{token: rand.Text(), changed: make(chan struct{})}
	d.lifetime, d.stop = signal.NotifyContext(context.Background(), syscall.SIGTERM, syscall.SIGINT)
	defer d.stop()
	folder, err := state.Daemon()
	if err != nil {
		return err
	}
	if d.logPath, err = history.DefaultPath(); err != nil {
		return err
	}
	d.log = history.Open(d.logPath)
	if d.runs, err = loadRuns(); err != nil {
		return err
	}
	if err := writeToken(folder.Path(state.Token), d.token); err != nil {
		return err
	}
	listener, err := folder.Listen()
	if err != nil {
		return err
	}
	server := &http.Server{Handler: d.routes(), ReadHeaderTimeout: time.Minute}
	go func() {
		_ = server.Serve(listener)
		d.stop()
	}()
	go func() {
		folder.AwaitRemoval(lock)
		d.stop()
	}()
	// The last daemon may have been killed between storing an answer and passing it on.
	for _, status := range d.Overview().Runs {
		go func() { _ = d.passAnswers(status.Name) }()
	}
	d.watch()

	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	if err := server.Shutdown(ctx); !errors.Is(err, context.DeadlineExceeded) {
		return err
	}
	return nil
}

// writeToken overwrites the last one in place, so that a daemon starts on a full disk too, and rm can make room.
func writeToken(name, token string) error {
	file, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|syscall.O_NOFOLLOW, 0o600)
	if err != nil {
		return err
	}
	size := 0
	if err = file.Chmod(0o600); err == nil {
		size, err = file.WriteString(token + "\n")
	}
	return errors.Join(err, file.Truncate(int64(size)), file.Close())
}

// watch notices the runs that have ended and a chain that has broken, until the daemon stops.
func (d *Daemon) watch() {
	var problem string
	for tick := time.Tick(time.Second); ; {
		select {
		case <-d.lifetime.Done():
			return
		case <-tick:
		}
		now := d.log.Health().Problem
		d.mu.Lock()
		d.refreshAll()
		if now != problem {
			problem = now
			d.announce()
		}
		d.mu.Unlock()
	}
}

// Changed returns a channel that is closed at the next change of a run, a request or the log.
func (d *Daemon) Changed() <-chan struct{} {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.changed
}

func (d *Daemon) announce() {
	close(d.changed)
	d.changed = make(chan struct{})
}
