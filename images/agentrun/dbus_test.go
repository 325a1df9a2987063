package agentrun

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/imgtool/imgtool/shim/policyfile"
)

func TestCallsThatStartAProcessGetAWarning(t *testing.T) {
	for _, c := range []struct {
		face, member string
		warnings     int
	}{
		{"org.freedesktop.systemd1.Manager", "StartTransientUnit", 1},
		{"org.freedesktop.systemd1.Manager", "SetEnvironment", 1},
		{"org.freedesktop.systemd1.Unit", "Restart", 1},
		{"org.freedesktop.Flatpak.Development", "HostCommand", 1},
		{"org.freedesktop.portal.OpenURI", "OpenURI", 1},
		{"org.gnome.Shell", "Eval", 1},
		{"org.freedesktop.systemd1.Manager", "ListUnits", 0},
		{"org.freedesktop.Notifications", "Notify", 0},
	} {
		bus := policyfile.DBus{Allow: []policyfile.DBusCall{{Destination: "a.b", Interface: c.face, Member: c.member}}}
		assert.Len(t, busWarnings(bus), c.warnings, c)
	}
}
