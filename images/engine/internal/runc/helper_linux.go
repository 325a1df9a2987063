package runc

import (
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"syscall"

	"github.com/imgtool/imgtool/internal/cache"
)

// helperName is the argv[0] by which a process knows that it is the helper.
const helperName = "imgtool-runc-helper"

// The files that the helper inherits. Only one that runs a container gets the last.
const (
	requestsFD = 3 + iota
	responsesFD
	bundleLockFD
)

// job is the parent's first message; exactly one of its kinds is set. Signals follow it, and the
// end of the pipe tells the helper to stop.
type job struct {
	Rootless  bool
	Unpack    *unpackJob
	Remove    string
	Size      string
	Container *Container
}

// result is the helper's response to a job.
type result struct {
	Code      int
	Size      int64
	Remaining Quota
	Error     string
	Errno     syscall.Errno
}

type helperError struct{ result }

func (e helperError) Error() string        { return e.result.Error }
func (e helperError) Is(target error) bool { return e.Errno != 0 && errors.Is(e.Errno, target) }

// Command returns the helper's command, for the caller to connect its streams.
func Command() *exec.Cmd {
	return &exec.Cmd{Path: "/proc/self/exe", Args: []string{helperName}}
}

// Process is a running helper.
type Process struct {
	cmd                 *exec.Cmd
	requests, responses *os.File
	encoder             *gob.Encoder
	// interrupted stops watching the context, and returns its error.
	interrupted func() error
}

// Start launches a container. The helper holds bundleLock while it lives, and removes the bundle
// unless it or runc is killed.
func (h Helper) Start(ctx context.Context, cmd *exec.Cmd, c Container, bundleLock *os.File) (*Process, error) {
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

// Size returns the bytes of the files in a folder, or -1 if it can't see them all.
func (h Helper) Size(dir string) int64 {
	if size, complete := cache.Size(dir); complete {
		return size
	}
	if running, err := h.start(context.Background(), Command(), job{Size: dir}); err == nil {
		if response, err := running.finish(); err == nil {
			return response.Size
		}
	}
	return -1
}

func (h Helper) start(ctx context.Context, cmd *exec.Cmd, j job) (*Process, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	childRequests, requests, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer childRequests.Close()
	responses, childResponses, err := os.Pipe()
	if err != nil {
		return nil, errors.Join(err, requests.Close())
	}
	defer childResponses.Close()
	cmd.ExtraFiles = append([]*os.File{childRequests, childResponses}, cmd.ExtraFiles...)
	if err := h.spawn(cmd); err != nil {
		return nil, errors.Join(err, requests.Close(), responses.Close())
	}
	_ = childRequests.Close()
	r := &Process{cmd: cmd, requests: requests, responses: responses, encoder: gob.NewEncoder(requests)}
	j.Rootless = h.rootless
	_ = r.encoder.Encode(j) // if the helper is gone, Wait says so
	stop := context.AfterFunc(ctx, func() { _ = requests.Close() })
	r.interrupted = func() error {
		stop()
		return ctx.Err()
	}
	return r, nil
}

// Signal passes a signal to the container's first process, if it is still there.
func (r *Process) Signal(number syscall.Signal) { _ = r.encoder.Encode(number) }

// Wait returns the container's exit code, once everything is cleaned up.
func (r *Process) Wait() (int, error) {
	response, err := r.finish()
	return response.Code, err
}

func (r *Process) finish() (result, error) {
	defer r.requests.Close()
	defer r.responses.Close()
	var response result
	decodeErr := gob.NewDecoder(r.responses).Decode(&response)
	waitErr := r.cmd.Wait()
	if err := r.interrupted(); err != nil {
		return result{}, err
	}
	switch {
	case decodeErr != nil:
		return result{}, fmt.Errorf("the process that drives runc ended early: %s", r.cmd.ProcessState)
	case response.Error != "":
		return result{}, helperError{response}
	case waitErr != nil:
		return result{}, fmt.Errorf("passing the container's input and output on: %w", waitErr)
	}
	return response, nil
}

func init() {
	if len(os.Args) != 1 || os.Args[0] != helperName {
		return
	}
	syscall.CloseOnExec(requestsFD)
	syscall.CloseOnExec(responsesFD)
	var response result
	if err := serve(gob.NewDecoder(os.NewFile(requestsFD, "requests")), &response); err != nil {
		response.Error = err.Error()
		response.Errno, _ = errors.AsType[syscall.Errno](err)
	}
	_ = gob.NewEncoder(os.NewFile(responsesFD, "responses")).Encode(response) // the parent may be gone
	os.Exit(0)
}

func serve(requests *gob.Decoder, response *result) error {
	var j job
	err := requests.Decode(&j)
	if err == nil && j.Rootless {
		err = becomeRoot()
	}
	if err != nil {
		return err
	}
	syscall.Umask(0o022)
	switch {
	case j.Unpack != nil:
		err = j.Unpack.apply(os.Stdin, j.Rootless)
		response.Remaining = j.Unpack.Quota
	case j.Container != nil:
		syscall.CloseOnExec(bundleLockFD)
		response.Code, err = j.Container.run(j.Rootless, requests)
	case j.Size != "":
		response.Size, _ = cache.Size(j.Size)
	default:
		err = removeFolder(j.Remove, j.Rootless)
	}
	return err
}
