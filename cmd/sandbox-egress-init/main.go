//go:build linux

// Command sandbox-egress-init is the gate's entrypoint: it runs its arguments as a command, but
// only when the gate works and egress is closed.
package main

import (
	"os"

	"github.com/imgtool/imgtool/shim/launch"
)

// The SHA-256 of the gate's other files, set by the linker when the gate layer is built.
var shimSum, proofsSum, keeperSum, clientSum, sshSum, profileSum, pageSum string

func main() {
	sums := launch.Sums{
		Shim: shimSum, Proofs: proofsSum, Keeper: keeperSum, Client: clientSum, SSH: sshSum, Profile: profileSum, Page: pageSum,
	}
	os.Exit(launch.Main(sums, os.Args[1:]))
}
