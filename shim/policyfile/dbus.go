package policyfile

import (
	"errors"
	"fmt"
	"regexp"
)

// DBus is what a run may ask of the user's session bus.
type DBus struct {
	Allow []DBusCall `yaml:"allow,omitempty"`
}

// DBusCall is one method of one service, on any of its objects.
type DBusCall struct {
	Destination string `yaml:"destination"`
	Interface   string `yaml:"interface"`
	Member      string `yaml:"member"`
}

// String returns DESTINATION INTERFACE.MEMBER.
func (c DBusCall) String() string { return c.Destination + " " + c.Interface + "." + c.Member }

// check returns the key of a wrong value. Only D-Bus's own names pass, since the proxy would read a
// *, an @ or a missing part as a wider rule.
func (c DBusCall) check() (key string, err error) {
	for _, part := range []struct{ key, value, pattern, example string }{
		{"destination", c.Destination, `^[A-Za-z_-][\w-]*(\.[A-Za-z_-][\w-]*)+$`, "org.freedesktop.Notifications"},
		{"interface", c.Interface, `^[A-Za-z_]\w*(\.[A-Za-z_]\w*)+$`, "org.freedesktop.Notifications"},
		{"member", c.Member, `^[A-Za-z_]\w*$`, "Notify"},
	} {
		if len(part.value) > 255 || !regexp.MustCompile(part.pattern).MatchString(part.value) {
			return part.key, fmt.Errorf("%.80q is not a D-Bus %s; write one in full, with no wildcard, such as %s", part.value, part.key, part.example)
		}
	}
	if c.Destination == "org.freedesktop.DBus" {
		return "destination", errors.New("the proxy has fixed rules for calls to the bus itself; remove this entry")
	}
	return "", nil
}
