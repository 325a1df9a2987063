// Command deny-gate-git is the git shim, which the gate layer installs as /opt/deny-gate/bin/git.
package main

import (
	"os"

	"github.com/imgtool/imgtool/shim/gitshim"
)

func main() {
	os.Exit(gitshim.Main(os.Args))
}
