package control_test

import (
	"bufio"
	"context"
	"io"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/ci/testenv"
	"github.com/imgtool/imgtool/internal/control"
	"github.com/imgtool/imgtool/shim/keeper"
	"github.com/imgtool/imgtool/shim/keeper/link"
	"github.com/imgtool/imgtool/shim/policyfile"
)

const token = "a-token-of-some-length"

func serve(t *testing.T, service control.Service) *link.Keeper {
	t.Helper()
	file, err := policyfile.Load("")
	require.NoError(t, err)
	output, w := io.Pipe()
	service.Stdout, service.Stderr = w, io.Discard
	ctx, stop := context.WithCancel(t.Context())
	t.Cleanup(stop)
	go func() { _ = w.CloseWithError(service.Run(ctx, keeper.Config{Policy: file, Token: token})) }()
	_, err = bufio.NewReader(output).ReadString('\n')
	require.NoError(t, err)
	return &link.Keeper{Address: service.Listen, Token: token}
}

// nftables stands in for the network plugins, which either drop or reject.
func TestOnlyAClosedCanaryBesideAnAnsweringKeeperCountsAsClosed(t *testing.T) {
	testenv.Need(t, "nft")
	testenv.Offline(t, func() {
		const syn = "tcp flags syn / syn,ack "
		for _, host := range []string{"127.0.0.1", "[::1]"} {
			k := serve(t, control.Service{Listen: host + ":8686", Canary: host + ":8687"})
			for rule, want := range map[string]string{
				"accept":                               "answers",
				"tcp dport 8687 drop":                  "closed",
				"tcp dport 8687 reject":                "closed",
				"tcp dport 8687 reject with tcp reset": "closed",
				// Four packets are lost.
				"tcp dport 8687 " + syn + "numgen inc mod 100 < 4 drop": "answers",
				"tcp dport { 8686, 8687 } reject with tcp reset":        "unreachable",
				// The keeper goes out of reach just as its canary is tried for the last time.
				"tcp dport { 8686, 8687 } " + syn + "numgen inc mod 100 != { 0, 2, 4, 6, 8 } reject with tcp reset": "unreachable",
			} {
				nft := exec.Command("nft", "-f", "-")
				nft.Stdin = strings.NewReader("flush ruleset\ntable inet t {\nchain c {\ntype filter hook input priority 0\n" + rule + "\n}\n}\n")
				out, err := nft.CombinedOutput()
				require.NoError(t, err, "%s", out)
				answers, err := k.CanaryAnswers(t.Context())
				if want == "unreachable" {
					assert.ErrorIs(t, err, link.ErrUnreachable, rule)
				} else if assert.NoError(t, err, rule) {
					assert.Equal(t, want == "answers", answers, rule)
				}
			}
			require.NoError(t, exec.Command("nft", "flush", "ruleset").Run())
		}
		_, err := serve(t, control.Service{Listen: "127.0.0.1:8688"}).CanaryAnswers(t.Context())
		assert.ErrorContains(t, err, "without --canary")
		_, err = (&link.Keeper{Address: "localhost:8686", Token: token}).CanaryAnswers(t.Context())
		assert.ErrorContains(t, err, "must be an IP address")
	})
}
