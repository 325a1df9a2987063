package main_test

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/signal"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/imgtool/imgtool/shim/launch"
)

// runProbe is the command inside a container.
func runProbe(verb string, args []string) {
	switch verb {
	case "privileges":
		own, err := launch.ObservePrivileges(os.Getpid())
		init, initErr := launch.ObservePrivileges(1)
		fmt.Println(errors.Join(err, own.Confined()), errors.Join(initErr, init.Confined()))
	case "egress":
		e, err := launch.ObserveEgress()
		fmt.Println(e.Mode, e.Interfaces, e.Proven, err)
	case "signals":
		signals := make(chan os.Signal, 8)
		signal.Notify(signals, unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGUSR1, unix.SIGUSR2, unix.SIGALRM, unix.Signal(37))
		fmt.Println("ready")
		for sig := range signals {
			fmt.Println(sig)
		}
	case "truncate":
		// Unlike the program of that name, this opens no file.
		if os.Truncate(args[0], 0) != nil {
			os.Exit(1)
		}
	case "dial":
		for _, target := range args {
			fmt.Println(target, dial(target))
		}
	}
}

// dial says how NETWORK/ADDRESS of an echo server behaves. A packet that vanishes shows as a hang.
func dial(target string) string {
	network, address, _ := strings.Cut(target, "/")
	conn, err := net.DialTimeout(network, address, time.Minute)
	if err == nil {
		defer conn.Close()
		_ = conn.SetDeadline(time.Now().Add(time.Minute))
		if _, err = conn.Write([]byte{1}); err == nil {
			_, err = io.ReadFull(conn, make([]byte, 1))
		}
	}
	switch {
	case err == nil:
		return "answers"
	case errors.Is(err, unix.ECONNREFUSED), errors.Is(err, unix.EPERM):
		return "rejected"
	}
	return err.Error()
}
