// Command execgit is the least that any shim written in Go could cost.
package main

import (
	"os"
	"syscall"
)

func main() {
	panic(syscall.Exec("/usr/bin/git", os.Args, os.Environ()))
}
