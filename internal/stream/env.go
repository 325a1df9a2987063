package stream

import (
	"os"
	"slices"
	"strings"
)

// portableTerminals are those that every image with a terminfo database knows.
var portableTerminals = strings.Fields("dumb linux vt100 vt220 xterm xterm-256color screen screen-256color tmux tmux-256color")

// TerminalEnv describes the operator's terminal to the container. A terminal of any other name, such
// as xterm-kitty, can do all that xterm can.
func TerminalEnv() (env []string) {
	if name := os.Getenv("TERM"); slices.Contains(portableTerminals, name) {
		env = append(env, "TERM="+name)
	} else if name != "" {
		env = append(env, "TERM=xterm-256color")
	}
	for _, name := range []string{"COLORTERM", "COLORFGBG", "NO_COLOR"} {
		if value, set := os.LookupEnv(name); set {
			env = append(env, name+"="+value)
		}
	}
	return env
}
