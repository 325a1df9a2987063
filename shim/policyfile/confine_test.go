package policyfile

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestFileRulesAndCallsThatCouldAllowMoreAreRefused(t *testing.T) {
	call := func(keys string) string { return "dbus: {allow: [{" + keys + "}]}" }
	for text, want := range map[string]string{
		"files: {writable: []}":                                              "files.writable: the list is empty",
		"files:\n  writable:\n  # - /tmp":                                    "files.writable: the list is empty",
		"files: {writable: [tmp]}":                                           "not an absolute path",
		"files: {writable: [/tmp/..]}":                                       "has a ..",
		call("destination: a.*, interface: a.b, member: C"):                  "0.destination:",
		call("destination: ':1.2', interface: a.b, member: C"):               "0.destination:",
		call("destination: a.b, member: C"):                                  "0.interface:",
		call("destination: a.b, interface: a.b"):                             "member:",
		call("destination: a.b, interface: a.b, member: '*'"):                "0.member:",
		call("destination: a.b, interface: a.b, member: C@/x"):               "0.member:",
		call("destination: org.freedesktop.DBus, interface: a.b, member: C"): "the bus itself",
	} {
		_, err := parse(text)
		assert.ErrorContains(t, err, want, text)
	}
}

func TestAnImageGetsNoCallsAndNoUnusedFileRules(t *testing.T) {
	file, err := parse("dbus: {allow: [{destination: org.my-app.A, interface: a.b, member: C}]}")
	require.NoError(t, err)
	assert.Equal(t, []DBusCall{{"org.my-app.A", "a.b", "C"}}, file.DBus.Allow)
	assert.NotRegexp(t, "dbus|files", string(file.Encode()))
}
