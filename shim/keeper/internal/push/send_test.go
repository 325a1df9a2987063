package push

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/shim/audit"
	"github.com/imgtool/imgtool/shim/keeper/internal/pkt"
)

func FuzzReadReport(f *testing.F) {
	report := pkt.Line("unpack ok") + pkt.Line("ok refs/a") + pkt.Line("ng refs/b no") + pkt.Flush
	f.Add(report, false)
	f.Add(pkt.Band(2, "hello\n")+pkt.Band(1, report)+pkt.Band(3, "died")+pkt.Flush, true)
	f.Fuzz(func(t *testing.T, answer string, banded bool) {
		r := readReport(strings.NewReader(answer), banded, []audit.Ref{{Name: "refs/a"}}, nil)
		if r.failures["refs/a"] == nil {
			require.NoError(t, r.lost)
			require.True(t, banded || strings.Contains(answer, "ok refs/a"))
		}
	})
}

func TestAzureDevOpsIsKnownByItsURL(t *testing.T) {
	for address, want := range map[string]bool{
		"https://org@dev.azure.com/org/My%20Project/_git/app": true, "git@ssh.dev.azure.com:v3/org/project/app": true,
		"org@vs-ssh.visualstudio.com:v3/org/project/app": true, "ssh://tfs.example.com:22/c/project/_git/app": true,
		"https://dev.azure.com.example.com/app": false, "git@example.com:dev.azure.com/app.git": false,
	} {
		require.Equal(t, want, azureDevOps.MatchString(address), address)
	}
}
