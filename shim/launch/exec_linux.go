package launch

import (
	"fmt"
	"os"
	"strings"
	"syscall"

	"github.com/imgtool/imgtool/internal/stream"
	"github.com/imgtool/imgtool/shim/gate"
	"github.com/imgtool/imgtool/shim/keeper/link"
	"github.com/imgtool/imgtool/shim/launch/internal/sockets"
	"github.com/imgtool/imgtool/shim/launch/internal/supervise"
	"github.com/imgtool/imgtool/shim/oneline"
)

// execName is the argv[0] by which the entrypoint knows that it serves one imgtool exec, on execFD.
const (
	execName = "sandbox-egress-exec"
	execFD   = 3
)

// startExecs starts a process for each client. As a child of the entrypoint, it has the first
// command's user, variables and confinement on every engine.
func startExecs(relay *link.Relay) {
	for client := range relay.Execs() {
		file, err := client.(interface{ File() (*os.File, error) }).File()
		if err == nil {
			_, err = syscall.ForkExec("/proc/self/exe", []string{execName}, &syscall.ProcAttr{
				// An edit of the policy may have added placeholders.
				Env: relay.Environ(os.Environ()), Files: []uintptr{^uintptr(0), ^uintptr(0), ^uintptr(0), file.Fd()},
				Sys: &syscall.SysProcAttr{Setsid: true},
			})
			_ = file.Close()
		}
		if err != nil {
			(&stream.Conn{ReadWriteCloser: client}).End(gate.ExitRefused, fmt.Sprint(prefix, " starting a process: ", err))
		}
		_ = client.Close()
	}
}

// serveExec runs the launch checks and then the client's command.
func serveExec(sums Sums) {
	syscall.CloseOnExec(execFD)
	client := &stream.Conn{ReadWriteCloser: os.NewFile(execFD, "client")}
	var command stream.Command
	if request, err := stream.Read(client); err != nil || request.Decode(&command) != nil {
		return
	}
	for _, entry := range command.Env {
		name, value, _ := strings.Cut(entry, "=")
		_ = os.Setenv(name, value) // imgtool has checked the name
	}
	if refusal := checkAgain(sums); refusal != nil {
		client.End(gate.ExitRefused, oneline.Text(refusal.String()))
		return
	}
	code, err := supervise.RunFor(client, command)
	message := ""
	if err != nil {
		message = prefix + " " + oneline.Text(err.Error())
	}
	client.End(code, message)
}

func checkAgain(sums Sums) *Refusal {
	p, allowed, refusal := loadPolicy()
	if refusal != nil {
		return refusal
	}
	// By now the container has sockets of its own.
	return check(sums, p, allowed, checkEgress, sockets.Foreign)
}
