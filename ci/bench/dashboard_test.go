package bench

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/ci/testbrowser"
	"github.com/imgtool/imgtool/ci/testenv"
	"github.com/imgtool/imgtool/ci/testimage"
	"github.com/imgtool/imgtool/images/store"
	"github.com/imgtool/imgtool/shim/audit"
)

// BenchmarkDashboard times a reload until the timeline and the summary show, each with a daemon of its own.
func BenchmarkDashboard(b *testing.B) {
	testenv.Need(b, "runc")
	browser, program, layout, cache := testbrowser.Start(b), testenv.Imgtool(b), b.TempDir(), b.TempDir()
	require.NoError(b, store.Save(b.Context(), layout, []v1.Image{testimage.Gated(b)}, store.Options{}))
	page := func(records int) (reload func()) {
		home := b.TempDir()
		imgtool := func(args ...string) string {
			cmd := browser.Command(program, args...)
			cmd.Env = append(os.Environ(), "XDG_CACHE_HOME="+cache, "XDG_STATE_HOME="+home, "XDG_CONFIG_HOME="+home+"/config")
			out, err := cmd.CombinedOutput()
			require.NoError(b, err, "%s", out)
			return strings.TrimSpace(string(out))
		}
		b.Cleanup(func() { imgtool("daemon", "stop") })
		imgtool("run", layout, "--engine", "runc", "--name", "a", "--", "true")
		imgtool("daemon", "stop")
		log, err := audit.Open(home + "/imgtool/audit/audit.jsonl")
		require.NoError(b, err)
		for i := range records {
			record := audit.Record{Run: "a", Kind: audit.Request, Outcome: audit.Allowed, Target: "POST https://api.example.com/v1/messages"}
			// The newest 100 are pushes, so that both pages have a full timeline to draw.
			if i%10 == 0 || i >= records-100 {
				record = audit.Record{Run: "a", Kind: audit.Push, Outcome: audit.Accepted, Target: "https://git.example.com/acme/app.git",
					Refs: []audit.Ref{{Name: fmt.Sprint("refs/heads/wip/", i%1000), New: fmt.Sprintf("%040x", i+1)}}}
			}
			require.NoError(b, log.Append(record))
		}
		link, start := imgtool("dashboard"), time.Now()
		tab := browser.Open(b, link)
		const shown = `$$(".entry").length === 100 && $(".tile")?.offsetHeight`
		tab.Wait(shown)
		b.Logf("the first load of %d records, which indexes them: %v", records, time.Since(start))
		return func() {
			tab.Reload()
			tab.Wait(shown)
		}
	}
	compare(b, "page", 2, page(100_000), page(100))
}
