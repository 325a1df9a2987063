package engine

import (
	"fmt"
	"io/fs"
	"os"
	"slices"

	"github.com/imgtool/imgtool/shim/gate"
)

const desktopHint = "Docker Desktop runs containers in a virtual machine, which may not be able to share a Unix socket " +
	"of this machine, such as the keeper's; run imgtool inside a Linux virtual machine that has its own engine, " +
	"or on Linux use --engine runc or Docker Engine (docker context use default)"

// explainSocket adds the likely cause to a failed launch that mounts a socket on Docker Desktop.
// Some of its versions can share one, so no launch is refused beforehand. The others fail to mount
// it, or mount one that leads nowhere, and the entrypoint then refuses the launch.
func (c *client) explainSocket(l Launch, code int, err error) error {
	switch {
	case !c.desktop || !slices.ContainsFunc(l.Mounts, isSocket):
	case err != nil:
		return fmt.Errorf("%w; %s", err, desktopHint)
	case code == gate.ExitRefused && l.Stderr != nil:
		fmt.Fprintln(l.Stderr, "imgtool: if the keeper was unreachable:", desktopHint)
	}
	return err
}

func isSocket(m Mount) bool {
	info, err := os.Stat(m.Source)
	return err == nil && info.Mode().Type() == fs.ModeSocket
}
