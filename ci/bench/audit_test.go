package bench

import (
	"bufio"
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/imgtool/imgtool/ci/testenv"
	"github.com/imgtool/imgtool/internal/history"
	"github.com/imgtool/imgtool/internal/history/logfiles"
	"github.com/imgtool/imgtool/shim/audit"
)

// auditLog writes a log whose first 100 records are of the run "old", and the rest of ten others.
func auditLog(b *testing.B, records int) string {
	b.Helper()
	file, err := os.Create(filepath.Join(b.TempDir(), "audit.jsonl"))
	require.NoError(b, err)
	defer file.Close()
	out, prev := bufio.NewWriter(file), strings.Repeat("0", 64)
	for seq := 1; seq <= records; seq++ {
		run := "old"
		if seq > 100 {
			run = fmt.Sprint("run-", seq%10)
		}
		body := fmt.Appendf(nil, `{"version":1,"seq":%d,"prev":"%s","ts":"2026-01-05T09:30:00.123456789Z","run":"%s",`+
			`"kind":"connect","outcome":"allowed","target":"api.example.com:443","address":"192.0.2.1"`, seq, prev, run)
		prev = fmt.Sprintf("%x", sha256.Sum256(body))
		fmt.Fprintf(out, "%s,\"hash\":\"%s\"}\n", body, prev)
	}
	require.NoError(b, out.Flush())
	require.NoError(b, file.Sync())
	return file.Name()
}

func BenchmarkAuditLaunch(b *testing.B) {
	imgtool := testenv.Imgtool(b)
	layout, _ := unpackForRunc(b)
	b.Setenv("XDG_CACHE_HOME", b.TempDir())
	args := func(log string) []string {
		return []string{"run", layout, "--engine", "runc", "--audit", log, "--", "true"}
	}
	full, empty := auditLog(b, 1_000_000), auditLog(b, 0)
	compare(b, "launch", 1.2, launchProgram(b, imgtool, args(full)...), launchProgram(b, imgtool, args(empty)...))

	thirty := func(log string) time.Duration {
		// With no checkpoint, one of them has to read the log.
		require.NoError(b, os.RemoveAll(logfiles.Checkpoint(log)))
		return timed(func() {
			var launches errgroup.Group
			for range 30 {
				launches.Go(func() error {
					if out, err := exec.CommandContext(b.Context(), imgtool, args(log)...).CombinedOutput(); err != nil {
						return fmt.Errorf("%w: %s", err, out)
					}
					return nil
				})
			}
			require.NoError(b, launches.Wait())
		})
	}
	holdTimes(b, "30-first-launches", 2, thirty(full), thirty(empty))
}

// BenchmarkAuditAppend holds the slowest append during another's reading against that reading.
func BenchmarkAuditAppend(b *testing.B) {
	path := auditLog(b, 1_000_000)
	running, err := audit.Open(path)
	require.NoError(b, err)
	require.NoError(b, os.Remove(logfiles.Checkpoint(path)))
	reading := make(chan time.Duration, 1)
	go func() { reading <- timed(func() { _, err = audit.Open(path) }) }()
	var slowest time.Duration
	for ; len(reading) == 0; time.Sleep(time.Millisecond) {
		slowest = max(slowest, timed(func() { require.NoError(b, running.Append(audit.Record{Kind: audit.Connect})) }))
	}
	holdTimes(b, "slowest-append", 0.1, slowest, <-reading)
	require.NoError(b, err)
}

func BenchmarkAuditQuery(b *testing.B) {
	path := auditLog(b, 100_000)
	page := func(log *history.Log) {
		records, err := log.Records(history.Query{Run: "old", Limit: 200})
		require.NoError(b, err)
		require.Len(b, records, 100)
		_, err = log.Summary("run-1", time.Time{})
		require.NoError(b, err)
		require.Empty(b, log.Health().Problem)
	}
	verify := func() {
		files, err := logfiles.Open(path)
		require.NoError(b, err)
		defer files.Close()
		_, err = audit.Verify(files, "")
		require.NoError(b, err)
	}
	log := history.Open(path)
	compare(b, "query", 0.1, func() { page(log) }, verify)
	compare(b, "first-query", 3, func() { page(history.Open(path)) }, verify)

	heap := func() float64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return float64(stats.HeapAlloc) / 1e6
	}
	million, before := history.Open(auditLog(b, 1_000_000)), heap()
	page(million)
	hold(b, "index-of-a-million", "MB", 50, heap()-before)
	runtime.KeepAlive(million)
}
