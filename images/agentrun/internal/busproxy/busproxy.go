// Package busproxy runs xdg-dbus-proxy in front of the user's session bus.
package busproxy

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/imgtool/imgtool/shim/policyfile"
)

// Program is the proxy's name on PATH.
const Program = "xdg-dbus-proxy"

const startTimeout = 30 * time.Second

// Config is what a proxy is started with.
type Config struct {
	Allow []policyfile.DBusCall
	// Socket is where any user may connect. Its folder must be private.
	Socket string
	// Refused gets each message that the proxy stops, and Died is called if it ends before it is stopped.
	Refused func(message string)
	Died    func(error)
}

// Start returns once the proxy listens. When stop returns, the proxy has ended and every refusal is reported.
func Start(ctx context.Context, config Config) (stop func(), err error) {
	bus, err := sessionBus()
	if err != nil {
		return nil, err
	}
	filtered := config.Socket + "2"
	args := []string{"--fd=3", bus, filtered, "--filter", "--log"}
	for _, call := range config.Allow {
		args = append(args, "--call="+call.Destination+"="+call.Interface+"."+call.Member)
	}
	// The proxy writes a byte to this pipe once it listens, and exits once the pipe is closed, as it is
	// when imgtool is killed.
	alive, proxyEnd, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	running, cancel := context.WithCancel(context.WithoutCancel(ctx))
	cmd := exec.CommandContext(running, Program, args...)
	// A session of its own spares it the terminal's Ctrl-C, and it needs no variable.
	cmd.ExtraFiles, cmd.Env, cmd.SysProcAttr = []*os.File{proxyEnd}, []string{}, &syscall.SysProcAttr{Setsid: true}
	log, err := cmd.StdoutPipe()
	if err == nil {
		cmd.Stderr = cmd.Stdout
		err = cmd.Start()
	}
	_ = proxyEnd.Close()
	if err != nil {
		cancel()
		return nil, errors.Join(fmt.Errorf("%w; install %s", err, Program), alive.Close())
	}

	var listener *net.UnixListener
	_ = alive.SetReadDeadline(time.Now().Add(startTimeout))
	if _, err = alive.Read(make([]byte, 1)); err == nil {
		listener, err = listen(config.Socket)
	}
	if err != nil {
		cancel()
		said, _ := io.ReadAll(io.LimitReader(log, 500))
		_, _ = cmd.Wait(), alive.Close()
		return nil, fmt.Errorf("starting %s: %s", Program, cmp.Or(strings.TrimSpace(string(said)), err.Error()))
	}
	go relayAll(listener, filtered)
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		readRefusals(log, config.Refused)
		if err := cmd.Wait(); running.Err() == nil {
			config.Died(cmp.Or(err, errors.New("exit status 0")))
		}
	}()
	return func() {
		cancel()
		<-ended
		_, _ = listener.Close(), alive.Close()
	}, nil
}

// sessionBus finds the bus's address as D-Bus's own clients do.
func sessionBus() (string, error) {
	if address := os.Getenv("DBUS_SESSION_BUS_ADDRESS"); address != "" {
		return address, nil
	}
	if folder := os.Getenv("XDG_RUNTIME_DIR"); folder != "" {
		socket := filepath.Join(folder, "bus")
		if _, err := os.Stat(socket); err == nil {
			return "unix:path=" + socket, nil
		}
	}
	return "", errors.New("found no session bus; set DBUS_SESSION_BUS_ADDRESS")
}

// readRefusals reads the proxy's log, in which a verdict follows the client's message:
//
//	C4: -> org.example.App call org.example.App.Quit at /
//	*DENIED* (ping)
func readRefusals(log io.Reader, refused func(message string)) {
	message := ""
	// ReadLine cuts a long line into pieces. A scanner would stop there, and so would the proxy.
	for lines := bufio.NewReader(log); ; {
		text, _, err := lines.ReadLine()
		if err != nil {
			return
		}
		line := string(text)
		if _, sent, found := strings.Cut(line, ": -> "); found && line[0] == 'C' {
			message = sent
		} else if strings.HasPrefix(line, "*DENIED*") || strings.HasPrefix(line, "*HIDDEN*") {
			refused(message)
		}
	}
}
