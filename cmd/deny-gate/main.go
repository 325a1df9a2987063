// Command deny-gate is the agent's command for talking to the keeper.
package main

import (
	"os"

	"github.com/imgtool/imgtool/shim/keeper/client"
)

func main() { os.Exit(client.Main(os.Args[1:])) }
