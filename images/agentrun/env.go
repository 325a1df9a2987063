package agentrun

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/imgtool/imgtool/shim/gate"
	"github.com/imgtool/imgtool/shim/keeper/link"
)

func parseEnv(entries []string) ([]string, error) {
	var env []string
	for _, entry := range entries {
		name, value, given := strings.Cut(entry, "=")
		if !given {
			value, given = os.LookupEnv(name)
		}
		switch {
		case name == "" || strings.ContainsAny(name, " \t\r\n"):
			return nil, errors.New("--env takes NAME or NAME=VALUE, with no space in the name")
		case slices.Contains([]string{link.EnvAddress, link.EnvToken, gate.EnvEgress, gate.EnvEgressAllow}, name):
			return nil, fmt.Errorf("--env %s: run closes egress and names the keeper itself; allow hosts under egress.allow in the policy", name)
		case !given:
			return nil, fmt.Errorf("--env %q: that variable is not set; export it, or write NAME=VALUE", name)
		}
		env = append(env, name+"="+value)
	}
	return env, nil
}
