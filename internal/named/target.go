package named

import (
	"fmt"
	"net"
	"strconv"
	"strings"

	"github.com/imgtool/imgtool/internal/publicip"
	"github.com/imgtool/imgtool/shim/audit"
	"github.com/imgtool/imgtool/shim/egress"
)

// ParseTarget reads one exact HOST:PORT, and returns its one spelling. private is set for localhost
// and for an address that is not public. It resolves no name.
func ParseTarget(text string) (canonical string, private bool, err error) {
	rule, err := egress.Parse(text)
	switch {
	case strings.Contains(text, "://"):
		return "", false, err
	case err != nil || strings.ContainsAny(text, "*/"):
		return "", false, fmt.Errorf("%.300q is not one HOST:PORT, such as api.example.com:443 or [2001:db8::1]:443", text)
	case publicip.IsDashboard(rule.Prefix.Addr()):
		return "", false, fmt.Errorf("%s is the dashboard's address, which no run may reach", rule.Prefix.Addr())
	}
	host := rule.Name
	if host == "" {
		host = rule.Prefix.Addr().String()
	}
	return net.JoinHostPort(host, strconv.Itoa(int(rule.Port))), !publicip.Rule(rule), nil
}

// RequestedTarget returns the canonical HOST:PORT that a record asks the owner for, or "".
// A refused name lookup tells no port, and counts as a request for 443, which most clients want.
func RequestedTarget(record audit.Record) string {
	var text string
	if record.Kind == audit.Ask {
		text = record.Target
	} else if rest, found := strings.CutPrefix(record.Allow, `egress: {allow: ["`); found && record.Outcome == audit.Refused {
		text = strings.TrimSuffix(strings.Replace(rest, `:PORT"`, `:443"`, 1), `"]}`)
	}
	canonical, _, _ := ParseTarget(text)
	return canonical
}
