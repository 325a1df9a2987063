package named

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/shim/audit"
)

func TestATargetHasOneSpelling(t *testing.T) {
	for _, c := range []struct {
		text, want string
		private    bool
	}{
		{"API.Example.com.:0443", "api.example.com:443", false},
		{"[2001:DB8:0::1]:443", "[2001:db8::1]:443", false},
		{"[::ffff:10.0.0.1]:80", "10.0.0.1:80", true},
		{"localhost:80", "localhost:80", true},
		{"app.localhost:80", "app.localhost:80", true},
	} {
		got, private, err := ParseTarget(c.text)
		require.NoError(t, err)
		require.Equal(t, c.want, got)
		require.Equal(t, c.private, private, c.text)
	}
	for text := range strings.FieldsSeq(`example.com *.example.com:443 10.0.0.0/8:80 10.0.0.1/32:80 https://example.com:443 a:0 a",b:1
		127.0.0.86:80 [::ffff:7f00:56]:80`) {
		_, _, err := ParseTarget(text)
		require.Error(t, err, text)
	}
}

func TestWhichRecordsAreRequests(t *testing.T) {
	for allow, want := range map[string]string{
		`egress: {allow: ["A.example.com:22"]}`:          "a.example.com:22",
		`egress: {allow: ["a.example.com:PORT"]}`:        "a.example.com:443",
		`egress: {allow: ["127.0.0.86:80"]}`:             "",
		`repositories: [{url: "https://example.com/a"}]`: "",
		"": "",
	} {
		require.Equal(t, want, RequestedTarget(audit.Record{Outcome: audit.Refused, Target: "b.example.com:1", Allow: allow}))
		require.Empty(t, RequestedTarget(audit.Record{Outcome: audit.Failed, Allow: allow}))
	}
	require.Equal(t, "b.example.com:1", RequestedTarget(audit.Record{Kind: audit.Ask, Target: "b.example.com:1"}))
}
