package agentrun

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"

	"github.com/imgtool/imgtool/images/agentrun/internal/busproxy"
	"github.com/imgtool/imgtool/shim/policyfile"
)

// busSocket is where the container sees the proxy of the session bus.
const busSocket = "/run/deny-gate/bus.sock"

// startBus lets the command make the calls of dbus.allow on the user's session bus.
func (s *session) startBus(ctx context.Context) error {
	if len(s.file.DBus.Allow) == 0 {
		return nil
	}
	if _, isRemote := s.prepared.(remote); isRemote {
		return errors.New("dbus.allow does not work on Kubernetes: a pod can't reach this machine's session bus")
	}
	stop, err := busproxy.Start(ctx, busproxy.Config{
		Allow: s.file.DBus.Allow, Socket: s.texts.add(busSocket),
		// Only the container connects, and it starts after the keeper.
		Refused: func(message string) { s.keeper.RecordDBusRefusal(message) },
		Died: func(err error) {
			s.warn(fmt.Sprintf("%s has ended (%v), so D-Bus is closed for the rest of this run", busproxy.Program, err))
		},
	})
	if err != nil {
		return fmt.Errorf("dbus.allow: %w", err)
	}
	s.undo.add(stop)
	s.launch.Env = append(s.launch.Env, "DBUS_SESSION_BUS_ADDRESS=unix:path="+busSocket)
	return nil
}

// processStarters match the well-known calls that start a process, or choose what a later one runs.
var processStarters = []string{
	` org\.freedesktop\.systemd1\.\w+\.(Start|Re(start|load|enable)|TryRestart|Enqueue|Enable|Link|Set|UnsetAndSet)\w*$`,
	` org\.freedesktop\.(Flatpak\.Development|portal\.(Flatpak|OpenURI|Background|DynamicLauncher)|Application|FileManager1)\.`,
	` org\.(gtk\.(Application|Actions)|gnome\.Terminal\.\w+|kde\.(KLauncher|konsole\.\w+|kwin\.Scripting))\.`,
	`(?i)\.(exec|spawn|launch|eval|run)\w*$`,
}

// busWarnings names the listed calls that undo the container.
func busWarnings(bus policyfile.DBus) (warnings []string) {
	for _, call := range bus.Allow {
		if slices.ContainsFunc(processStarters, func(pattern string) bool { return regexp.MustCompile(pattern).MatchString(call.String()) }) {
			warnings = append(warnings, fmt.Sprintf("dbus.allow lists %s, with which the agent can start a process outside the container, as you", call))
		}
	}
	return warnings
}
