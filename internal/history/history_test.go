package history

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/imgtool/imgtool/internal/history/logfiles"
	"github.com/imgtool/imgtool/shim/audit"
)

// filled returns a log that rotates every few records.
func filled(t *testing.T, records ...audit.Record) *Log {
	t.Helper()
	log := Open(filepath.Join(t.TempDir(), "audit", "audit.jsonl"))
	log.rotateSize = 2000
	for _, record := range records {
		require.NoError(t, log.Append(record))
	}
	return log
}

func replace(t *testing.T, path, old, with string) {
	t.Helper()
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	require.Contains(t, string(data), old)
	require.NoError(t, os.WriteFile(path, bytes.Replace(data, []byte(old), []byte(with), 1), 0o600))
}

var launch = audit.Record{Run: "a", Kind: audit.Launch, Outcome: audit.Allowed}

func TestTheLogRotatesWhileItIsUsed(t *testing.T) {
	log := filled(t)
	var users errgroup.Group
	for range 4 {
		users.Go(func() (err error) {
			for i := 0; i < 20 && err == nil; i++ {
				if err = log.Append(launch); err == nil {
					err = log.Check()
				}
				if err == nil {
					_, err = log.Summary("a", start)
				}
			}
			return err
		})
	}
	require.NoError(t, users.Wait())
	rotated := logfiles.Rotated(log.path)
	require.NotEmpty(t, rotated)
	health := log.Health()
	require.Empty(t, health.Problem)
	require.EqualValues(t, 80+len(rotated), health.Records)
	summary, err := log.Summary("a", start)
	require.NoError(t, err)
	require.Equal(t, 80, summary.Launches)
	folder, err := os.Stat(filepath.Dir(log.path))
	require.NoError(t, err)
	require.EqualValues(t, 0o700, folder.Mode().Perm())
}

func TestABrokenLogRecoversOnceItIsMovedAway(t *testing.T) {
	running := filled(t, day...)
	head, folder := running.Health().Head, filepath.Dir(running.path)
	replace(t, logfiles.Rotated(running.path)[0], "allowed", "refused")
	restarted := Open(running.path)
	for _, log := range []*Log{running, restarted} {
		require.ErrorIs(t, log.Check(), audit.ErrBroken)
		first, again := log.Check(), log.Check()
		require.Same(t, first, again, "an unchanged log is not read again")
		require.ErrorIs(t, log.Append(launch), audit.ErrBroken)
		require.Contains(t, log.Health().Problem, "move the folder "+folder)
		require.NotContains(t, log.Health().Problem, "name a new one")
	}
	require.NoError(t, os.Rename(running.path, folder+".jsonl"))
	require.ErrorIs(t, running.Check(), audit.ErrBroken, "rotated files are left")

	require.NoError(t, os.Rename(folder, folder+".broken"))
	require.NoError(t, running.Append(launch))
	require.NoError(t, restarted.Check())
	records, err := running.Records(Query{})
	require.NoError(t, err)
	require.Len(t, records, 2)
	require.Equal(t, audit.Recovery, records[0].Kind)
	require.Equal(t, head, records[0].Digest)
}

func TestAnUnwritableLogRecovers(t *testing.T) {
	folder := filepath.Join(t.TempDir(), "audit")
	require.NoError(t, os.WriteFile(folder, nil, 0o600))
	log := Open(filepath.Join(folder, "audit.jsonl"))
	require.ErrorContains(t, log.Append(launch), folder)
	require.NotEmpty(t, log.Health().Problem)
	require.NoError(t, os.Remove(folder))
	require.NoError(t, log.Append(launch))
}

func TestAppendWaitsForNoCheckOrQuery(t *testing.T) {
	log := filled(t, launch)
	log.checking.Lock()
	defer log.checking.Unlock()
	log.index.mu.Lock()
	defer log.index.mu.Unlock()
	require.NoError(t, log.Append(launch))
}
