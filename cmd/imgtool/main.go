// Command imgtool builds, hardens, verifies, proves and runs container images that hold the gate.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"
)

// exitCode ends imgtool with a code and no further message: the command has said what it found.
type exitCode int

// Any error that is not an exitCode is printed and ends imgtool with couldNotCheck.
const (
	checkFailed   exitCode = 1
	couldNotCheck exitCode = 2
)

func (c exitCode) Error() string { return fmt.Sprintf("exit code %d", int(c)) }

func main() {
	os.Exit(int(execute()))
}

func execute() exitCode {
	// Commands clean up when the context ends, so a signal must not end the process.
	signals := []os.Signal{os.Interrupt, syscall.SIGTERM}
	// Asking for SIGHUP would undo nohup.
	if !signal.Ignored(syscall.SIGHUP) {
		signals = append(signals, syscall.SIGHUP)
	}
	// The signals stay caught until the exit, or a second one could replace the exit code.
	ctx, _ := signal.NotifyContext(context.Background(), signals...)

	err := rootCommand().ExecuteContext(ctx)
	if err == nil {
		return 0
	}
	if code, ok := errors.AsType[exitCode](err); ok {
		return code
	}
	fmt.Fprintln(os.Stderr, "imgtool:", describe(ctx, err))
	return couldNotCheck
}

func describe(ctx context.Context, err error) string {
	switch {
	case ctx.Err() != nil:
		return "interrupted; earlier output is untouched, so run the command again"
	case errors.Is(err, syscall.ENOSPC):
		return err.Error() + "; free some space on that disk and run the command again"
	}
	return err.Error()
}
