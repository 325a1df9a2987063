package launch

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestConfinedNoticesEachPrivilege(t *testing.T) {
	const status = "Name:\tx\nUid:\t7\t7\t7\t7\nGid:\t8\t8\t8\t8\nCapInh:\t00\nCapPrm:\t00\nNoNewPrivs:\t1\n"
	p, err := parsePrivileges(status)
	require.NoError(t, err)
	require.Equal(t, Privileges{UID: 7, GID: 8, NoNewPrivs: true}, p)
	require.NoError(t, p.Confined())

	for old, changed := range map[string]string{"7\t7\t7": "7\t7\t0", "Inh:\t00": "Inh:\t0a", "Prm:\t00": "Prm:\t10", "Privs:\t1": "Privs:\t0"} {
		p, err := parsePrivileges(strings.Replace(status, old, changed, 1))
		require.NoError(t, err)
		require.Error(t, p.Confined(), changed)
	}
	_, err = parsePrivileges(strings.Replace(status, "CapPrm", "Other", 1))
	require.ErrorContains(t, err, "CapPrm")
}

func TestParseRefusal(t *testing.T) {
	want := Refusal{CheckPath, "git is /a]: b. Remedy: c/git", "fix PATH"}
	got, found := ParseRefusal("a warning\r\n" + want.String() + "\r\n")
	require.True(t, found)
	require.Equal(t, want, got)
	_, found = ParseRefusal("quoted: " + want.String())
	require.False(t, found)
}
