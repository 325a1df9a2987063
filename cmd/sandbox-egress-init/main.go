//go:build linux

// Command sandbox-egress-init is the gate's entrypoint: it runs its arguments as a command, but
// only when the gate works and egress is closed.
package main

import (
	"os"
	"runtime"

	"github.com/imgtool/imgtool/shim/launch"
)

// The SHA-256 of the gate's other files, set by the linker when the gate layer is built.
var shimSum, proofsSum, keeperSum, clientSum, sshSum, profileSum, pageSum string

// The main thread starts the command. Before Landlock's ABI 8, each thread gets a domain of its own,
// and only a child of the main one may read /proc/1/exe, by which the proofs and a recheck know PID 1.
func init() { runtime.LockOSThread() }

func main() {
	sums := launch.Sums{
		Shim: shimSum, Proofs: proofsSum, Keeper: keeperSum, Client: clientSum, SSH: sshSum, Profile: profileSum, Page: pageSum,
	}
	os.Exit(launch.Main(sums, os.Args[1:]))
}
