package push

import (
	"io"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/ci/testenv"
	"github.com/imgtool/imgtool/shim/keeper/internal/pkt"
)

var ids = strings.Repeat("0", 40) + " " + strings.Repeat("a", 40)

func TestRefNamesAreGitsOwn(t *testing.T) {
	testenv.Need(t, "git")
	for _, end := range []string{
		"a", "a/b", "-a", "é", "a@b", "@", "a.b", "a.locks", "a{b}", "", "a/", "/a", ".a", "a/.b", "a.", "a..b", "a.lock", "a.lock/b",
		"a b", "a~", "a^", "a:", "a?", "a*", "a[", "a\\", "a@{", "a\x7f", "a\n", "a\t",
	} {
		name := "refs/cdx/" + end
		require.Equal(t, exec.CommandContext(t.Context(), "git", "check-ref-format", name).Run() == nil, isRefName(name), "%q", name)
	}
}

func FuzzReadRequest(f *testing.F) {
	f.Add(pkt.Line("shallow "+ids[41:]) + pkt.Line(ids+" refs/cdx/a\x00report-status") + pkt.Line(ids+" refs/cdx/PACK") + "0000PACK")
	f.Add(pkt.Line(ids+" refs/cdx/a") + "00010000")
	f.Fuzz(func(t *testing.T, body string) {
		in := strings.NewReader(body)
		r, err := readRequest(in)
		if err != nil {
			return
		}
		rest, _ := io.ReadAll(in)
		require.True(t, strings.HasSuffix(body, pkt.Flush+string(rest)), "the pack starts right after the flush")
		for _, ref := range r.refs {
			require.Contains(t, body, ref.Old+" "+ref.New+" "+ref.Name)
			require.Regexp(t, `^[0-9a-f]{80,128} [^\x00-\x20:*^]+$`, ref.Old+ref.New+" "+ref.Name)
			require.NotContains(t, ref.Name, "..")
		}
	})
}

func FuzzReadAdvertisement(f *testing.F) {
	f.Add(pkt.Line(ids[41:]+" refs/heads/main\x00report-status push-options push-cert=1 atomic") + pkt.Line(ids[41:]+" .have") + pkt.Flush)
	f.Add(pkt.Line(ids[:40]+" capabilities^{}\x00report-status") + pkt.Flush)
	f.Fuzz(func(t *testing.T, text string) {
		a, err := readAdvertisement(strings.NewReader(text))
		if err != nil {
			return
		}
		shown, err := readAdvertisement(strings.NewReader(a.forClient()))
		require.NoError(t, err)
		require.Equal(t, a.refs, shown.refs)
		require.False(t, shown.offers("push-options"))
	})
}
