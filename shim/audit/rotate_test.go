package audit

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/imgtool/imgtool/internal/history/logfiles"
)

func opened(t *testing.T, path string) *Log {
	t.Helper()
	log, err := Open(path)
	require.NoError(t, err)
	return log
}

func rotate(t *testing.T, log *Log) string {
	t.Helper()
	rotated, err := log.Rotate()
	require.NoError(t, err)
	return rotated
}

func allFiles(t *testing.T, path string) *logfiles.Set {
	t.Helper()
	files, err := logfiles.Open(path)
	require.NoError(t, err)
	t.Cleanup(files.Close)
	return files
}

func verifyFiles(t *testing.T, path string) (Summary, error) {
	t.Helper()
	return Verify(allFiles(t, path), "")
}

// fourFiles returns a log and its files, which hold the records 1-6, 7-8, 9-10 and 11-12.
func fourFiles(t *testing.T) (log *Log, files []string) {
	t.Helper()
	log = opened(t, saved(t, sample(t)...))
	for range 3 {
		files = append(files, rotate(t, log))
		require.NoError(t, log.Append(Record{Kind: Connect, Outcome: Allowed}))
	}
	return log, append(files, log.path)
}

func TestRotationKeepsOneChainWhileOthersWrite(t *testing.T) {
	path := saved(t, sample(t)...)
	idle := opened(t, path)
	var all errgroup.Group
	for i := range 5 {
		log := opened(t, path)
		all.Go(func() (err error) {
			for n := 0; n < 40 && err == nil; n++ {
				if i == 0 && n%2 == 0 {
					_, err = log.Rotate()
				} else if err = log.Append(Record{Kind: Connect}); err == nil {
					err = log.Check()
				}
			}
			return err
		})
	}
	require.NoError(t, all.Wait())
	require.NoError(t, idle.Append(Record{Kind: End}))
	summary, err := verifyFiles(t, path)
	require.NoError(t, err)
	require.EqualValues(t, 6+200+1, summary.Records)
	require.Len(t, logfiles.Rotated(path), 20)
}

func TestEveryFileOfARotatedLogIsChecked(t *testing.T) {
	edit := func(path string) error {
		return os.WriteFile(path, []byte(strings.Replace(contents(t, path), "allowed", "refused", 1)), 0o600)
	}
	for _, c := range []struct {
		file   int
		damage func(string) error
		want   string
	}{
		{0, os.Remove, "the rotated file that ends with record 6 is missing"},
		{1, os.Remove, "line 1: in audit.jsonl.upto-000000000010, records 7 to 8 were removed"},
		{2, os.Remove, "line 1: records 9 to 10 were removed"},
		{3, os.Remove, "the file with the records after 10 is missing"},
		{3, func(path string) error { return os.Truncate(path, 0) }, "the file with the records after 10 is missing or empty"},
		{1, edit, "line 2: in audit.jsonl.upto-000000000008, record 8 was altered"},
		{3, edit, "line 2: record 12 was altered"},
	} {
		log, files := fourFiles(t)
		require.NoError(t, c.damage(files[c.file]))
		_, err := verifyFiles(t, log.path)
		require.ErrorContains(t, err, c.want)
		require.ErrorIs(t, log.Check(), ErrBroken, c.want)
		_, err = Open(log.path)
		require.ErrorIs(t, err, ErrBroken, c.want)
		_, err = log.Prune(0)
		require.ErrorIs(t, err, ErrBroken, c.want)
		var shown bytes.Buffer
		require.NoError(t, Show(&shown, allFiles(t, log.path)))
		require.Equal(t, 1, strings.Count(shown.String(), "BROKEN"), shown.String())
	}
}

func TestOnlyPrunedFilesMayBeMissing(t *testing.T) {
	idle := opened(t, saved(t, sample(t)...))
	log := opened(t, idle.path)
	files := []string{rotate(t, log), rotate(t, log), rotate(t, log)}
	archive := contents(t, files[0]) + contents(t, files[1])
	deleted, err := log.Prune(1)
	require.NoError(t, err)
	require.Equal(t, files[:2], deleted)
	require.NoError(t, idle.Append(Record{Kind: End}))
	require.NoError(t, idle.Check())
	summary, err := verifyFiles(t, log.path)
	require.NoError(t, err)
	require.EqualValues(t, 7, summary.Pruned)
	_, err = verify(archive, contents(t, files[2]), contents(t, log.path))
	require.NoError(t, err)
	archived, err := verify(archive)
	require.NoError(t, err)
	_, err = Verify(allFiles(t, log.path), archived.Head)
	require.NoError(t, err, "an archive's head ties it to the log")

	_, head, _ := strings.Cut(contents(t, files[2]), hashKey)
	head = head[:len(noHash)]
	require.NoError(t, log.Append(Record{Kind: Denial, Digest: head, Detail: `,"kind":"prune","digest":"` + head + `"`}))
	require.NoError(t, os.Remove(files[2]))
	require.ErrorContains(t, log.Check(), "record 8 is missing, and was not pruned")
}

func TestAKilledRotationLeavesTheLogIntact(t *testing.T) {
	log := opened(t, saved(t, sample(t)...))
	require.NoError(t, os.Link(log.path, logfiles.RotatedName(log.path, 6)))
	require.NoError(t, os.WriteFile(log.path+".imgtool-next", []byte("{"), 0o600))
	require.NoError(t, log.Append(Record{Kind: Launch}))
	require.NoError(t, log.Check())
	require.Equal(t, []string{rotate(t, log)}, logfiles.Rotated(log.path))
	require.NoError(t, log.Check())
}

func TestRotationKeepsALinkAndTheMode(t *testing.T) {
	target, link := saved(t, sample(t)...), filepath.Join(t.TempDir(), "link")
	require.NoError(t, os.Chmod(target, 0o640))
	require.NoError(t, os.Symlink(target, link))
	rotate(t, opened(t, link))
	require.Contains(t, contents(t, target), `{"version":2,"seq":7,`)
	info, err := os.Stat(link)
	require.NoError(t, err)
	require.EqualValues(t, 0o640, info.Mode())
	opened(t, link)
}

func TestOtherPeoplesOldLogsAreNoRotatedFiles(t *testing.T) {
	path := saved(t, sample(t)...)
	for _, suffix := range []string{".1", ".202601021504", ".upto-000000000006.gz"} {
		require.NoError(t, os.WriteFile(path+suffix, []byte("old\n"), 0o600))
	}
	opened(t, path)
}

func TestARunningKeeperNoticesARewrittenLog(t *testing.T) {
	log := opened(t, saved(t, sample(t)...))
	require.NoError(t, os.Truncate(log.path, 0))
	other := opened(t, log.path)
	for range 20 {
		require.NoError(t, other.Append(Record{Kind: Launch}))
	}
	require.ErrorContains(t, log.Append(Record{Kind: End}), "rewritten")
	rotate(t, other)
	require.ErrorContains(t, log.Check(), "rewritten")
}
