package runc

import (
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"syscall"
)

// helperName is the argv[0] by which a process knows that it is the helper.
const helperName = "imgtool-runc-helper"

// The files that the helper inherits. Only one that runs a container gets the last.
const (
	ordersFD = 3 + iota
	answersFD
	bundleLockFD
)

// job is the parent's first message; exactly one of its kinds is set. Signals follow it, and the
// end of the pipe tells the helper to stop.
type job struct {
	Rootless  bool
	Unpack    *unpacking
	Remove    string
	Container *Container
}

// outcome is the helper's answer.
type outcome struct {
	Code  int
	Left  Room
	Error string
	Errno syscall.Errno
}

type helperError struct{ outcome }

func (e helperError) Error() string        { return e.outcome.Error }
func (e helperError) Is(target error) bool { return e.Errno != 0 && errors.Is(e.Errno, target) }

// Command returns the helper's command, for the caller to connect its streams.
func Command() *exec.Cmd {
	return &exec.Cmd{Path: "/proc/self/exe", Args: []string{helperName}}
}

// Running is a helper at work.
type Running struct {
	cmd             *exec.Cmd
	orders, answers *os.File
	encoder         *gob.Encoder
	// interrupted ends the watch on the context, and returns its error.
	interrupted func() error
}

// Start launches a container. The helper holds bundleLock while it lives, and removes the bundle
// unless it or runc is killed.
func (h Helper) Start(ctx context.Context, cmd *exec.Cmd, c Container, bundleLock *os.File) (*Running, error) {
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNS | syscall.CLONE_NEWNET | syscall.CLONE_NEWPID}
	cmd.ExtraFiles = []*os.File{bundleLock}
	return h.start(ctx, cmd, job{Container: &c})
}

// Remove deletes an unpacked image, or a bundle with whatever its run left behind.
func (h Helper) Remove(dir string) error {
	if err := removeFolder(dir, h.rootless); err == nil || !h.rootless {
		return err
	}
	running, err := h.start(context.Background(), Command(), job{Remove: dir})
	if err == nil {
		_, err = running.Wait()
	}
	return err
}

func (h Helper) start(ctx context.Context, cmd *exec.Cmd, j job) (*Running, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	theirOrders, orders, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer theirOrders.Close()
	answers, theirAnswers, err := os.Pipe()
	if err != nil {
		return nil, errors.Join(err, orders.Close())
	}
	defer theirAnswers.Close()
	cmd.ExtraFiles = append([]*os.File{theirOrders, theirAnswers}, cmd.ExtraFiles...)
	if err := h.spawn(cmd); err != nil {
		return nil, errors.Join(err, orders.Close(), answers.Close())
	}
	_ = theirOrders.Close()
	r := &Running{cmd: cmd, orders: orders, answers: answers, encoder: gob.NewEncoder(orders)}
	j.Rootless = h.rootless
	_ = r.encoder.Encode(j) // if the helper is gone, Wait says so
	stop := context.AfterFunc(ctx, func() { _ = orders.Close() })
	r.interrupted = func() error {
		stop()
		return ctx.Err()
	}
	return r, nil
}

// Signal passes a signal to the container's first process, if it is still there.
func (r *Running) Signal(number syscall.Signal) { _ = r.encoder.Encode(number) }

// Wait returns the container's exit code, once everything is cleaned up.
func (r *Running) Wait() (int, error) {
	answer, err := r.finish()
	return answer.Code, err
}

func (r *Running) finish() (outcome, error) {
	defer r.orders.Close()
	defer r.answers.Close()
	var answer outcome
	unanswered := gob.NewDecoder(r.answers).Decode(&answer)
	waitErr := r.cmd.Wait()
	if err := r.interrupted(); err != nil {
		return outcome{}, err
	}
	switch {
	case unanswered != nil:
		return outcome{}, fmt.Errorf("the process that drives runc ended early: %s", r.cmd.ProcessState)
	case answer.Error != "":
		return outcome{}, helperError{answer}
	case waitErr != nil:
		return outcome{}, fmt.Errorf("passing the container's input and output on: %w", waitErr)
	}
	return answer, nil
}

func init() {
	if len(os.Args) != 1 || os.Args[0] != helperName {
		return
	}
	syscall.CloseOnExec(ordersFD)
	syscall.CloseOnExec(answersFD)
	var answer outcome
	if err := serve(gob.NewDecoder(os.NewFile(ordersFD, "orders")), &answer); err != nil {
		answer.Error = err.Error()
		answer.Errno, _ = errors.AsType[syscall.Errno](err)
	}
	_ = gob.NewEncoder(os.NewFile(answersFD, "answers")).Encode(answer) // the parent may be gone
	os.Exit(0)
}

func serve(orders *gob.Decoder, answer *outcome) error {
	var j job
	err := orders.Decode(&j)
	if err == nil && j.Rootless {
		err = becomeRoot()
	}
	if err != nil {
		return err
	}
	syscall.Umask(0o022)
	switch {
	case j.Unpack != nil:
		err = j.Unpack.apply(os.Stdin)
		answer.Left = j.Unpack.Room
	case j.Container != nil:
		syscall.CloseOnExec(bundleLockFD)
		answer.Code, err = j.Container.run(j.Rootless, orders)
	default:
		err = removeFolder(j.Remove, j.Rootless)
	}
	return err
}
