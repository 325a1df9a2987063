package link

import (
	"errors"
	"net/netip"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/net/dns/dnsmessage"

	"github.com/imgtool/imgtool/shim/egress"
)

func testNames(t testing.TB, listen func(string, netip.AddrPort) error) *names {
	rules, err := egress.ParseAll([]string{"db.example.com:5432", "*.example.org:443", "*.example.org:22"})
	require.NoError(t, err)
	return newNames(rules, "sandbox", listen, func(string) {})
}

func TestOnlyAllowedNamesResolveEachToItsOwnPorts(t *testing.T) {
	var opened []string
	n := testNames(t, func(host string, at netip.AddrPort) error {
		opened = append(opened, host+" "+at.String())
		return nil
	})
	for _, c := range [][2]string{
		{"db.example.com", "127.86.0.1"}, {"a.example.org", "127.86.0.2"}, {"db.example.com", "127.86.0.1"},
		{"sandbox", "127.0.0.1"}, {"app.localhost", "127.0.0.1"},
	} {
		addr, _ := n.resolve(c[0])
		require.Equal(t, c[1], addr.String())
	}
	for _, name := range []string{"example.org", "x.db.example.com", "a\r\nb.example.org", ""} {
		_, code := n.resolve(name)
		require.Equal(t, dnsmessage.RCodeNameError, code, name)
	}
	require.Equal(t, []string{"db.example.com 127.86.0.1:5432", "a.example.org 127.86.0.2:443", "a.example.org 127.86.0.2:22"}, opened)
}

func TestARefusedNameIsReportedOnce(t *testing.T) {
	var reported []string
	n := testNames(t, func(string, netip.AddrPort) error { return nil })
	n.report = func(name string) { reported = append(reported, name) }
	for _, name := range []string{"db.example.com", "other.example.com", "other.example.com", "1.0.0.127.in-addr.arpa"} {
		n.resolve(name)
	}
	require.Equal(t, []string{"other.example.com"}, reported)
}

func TestANameDoesNotLeadToTheAgentsOwnServer(t *testing.T) {
	taken := errors.New("address already in use")
	n := testNames(t, func(string, netip.AddrPort) error { return taken })
	_, code := n.resolve("db.example.com")
	require.Equal(t, dnsmessage.RCodeServerFailure, code)
	taken = nil
	_, code = n.resolve("db.example.com")
	require.Equal(t, dnsmessage.RCodeSuccess, code)
}

func FuzzAnswer(f *testing.F) {
	f.Add([]byte("\x00\x07\x01\x00\x00\x01\x00\x00\x00\x00\x00\x00\x01A\x07example\x03org\x00\x00\x01\x00\x01"))
	f.Fuzz(func(t *testing.T, query []byte) {
		n := testNames(t, func(host string, _ netip.AddrPort) error {
			require.Regexp(t, `^(db\.example\.com|[-\w.]+\.example\.org)$`, host)
			return nil
		})
		if answer, err := n.answer(query); err == nil {
			require.Equal(t, query[:2], answer[:2])
		}
	})
}
