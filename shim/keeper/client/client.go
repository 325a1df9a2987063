// Package client is deny-gate, the agent's command for talking to the keeper. It runs in the
// container, holds no secret, and decides nothing.
package client

import (
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"

	"github.com/imgtool/imgtool/shim/keeper/internal/wire"
)

const usage = `Usage: deny-gate COMMAND

  rules                                    what this run may do, and what to do instead` + askUsage + forgeUsage

// Main runs deny-gate with these arguments and returns the code to exit with.
func Main(args []string) int {
	if len(args) > 1 && args[0] == "ssh" {
		return ssh(args[1], args[2:])
	}
	if len(args) > 0 && (args[0] == "pr" || args[0] == "issue") {
		return forgeMain(args)
	}
	if len(args) > 0 && args[0] == "ask" {
		return ask(args[1:])
	}
	if len(args) == 1 && args[0] == "rules" {
		return printRules()
	}
	if len(args) == 1 && slices.Contains([]string{"help", "-h", "--help"}, args[0]) {
		fmt.Print(usage)
		return 0
	}
	fmt.Fprint(os.Stderr, usage)
	return 2
}

// keeperURL returns the URL of the entrypoint's relay. The proxy variable names it if its usual
// port was taken.
func keeperURL() string {
	if proxy := os.Getenv("http_proxy"); strings.HasPrefix(proxy, "http://"+wire.RelayHost+":") {
		return proxy
	}
	return "http://" + wire.RelayHost + ":" + wire.RelayPort
}

// keeper sends requests to the relay, through no proxy and with no redirect.
var keeper http.RoundTripper = &http.Transport{DisableCompression: true}
