package audit

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/imgtool/imgtool/internal/history/logfiles"
)

// large returns a log that has a checkpoint, and its size.
func large(t *testing.T) (*Log, int) {
	t.Helper()
	log := opened(t, saved(t))
	for range 40 {
		require.NoError(t, log.Append(Record{Kind: Connect, Outcome: Allowed, Detail: strings.Repeat("x", 50_000)}))
	}
	file, err := os.Open(log.path)
	require.NoError(t, err)
	defer file.Close()
	if !stampsAreSound(file) {
		t.Skip("the temporary folder's file system gets no checkpoints")
	}
	require.NoError(t, log.Check())
	return log, len(contents(t, log.path))
}

// bytesRead counts what this process reads during work, which says more than a clock.
func bytesRead(t *testing.T, work func()) int {
	t.Helper()
	count := func() (n int) {
		if _, err := fmt.Sscanf(contents(t, "/proc/self/io"), "rchar: %d", &n); err != nil {
			t.Skip("this kernel doesn't count reads")
		}
		return n
	}
	before := count()
	work()
	return count() - before
}

// tamper changes the first record, and keeps the file's inode, size and time of modification.
func tamper(t *testing.T, path string) {
	t.Helper()
	time.Sleep(tick)
	info, err := os.Stat(path)
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(path, []byte(strings.Replace(contents(t, path), "allowed", "refused", 1)), 0o600))
	require.NoError(t, os.Chtimes(path, time.Time{}, info.ModTime()))
}

// changePoint edits the checkpoint.
func changePoint(t *testing.T, log *Log, change func(*checkpoint, *logfiles.Set)) {
	t.Helper()
	require.NoError(t, log.lockedFiles(0, func(_ *os.File, files *logfiles.Set) error {
		point := openCheckpoint(log.path, 0)
		defer point.close()
		change(point, files)
		point.save()
		return nil
	}))
}

// rot damages a log as a failing disk does: the checkpoint still matches.
func rot(t *testing.T, log *Log) {
	t.Helper()
	tamper(t, log.path)
	changePoint(t, log, func(point *checkpoint, files *logfiles.Set) { point.Current, _ = logfiles.StampOf(files.Current) })
	require.NoError(t, log.Check())
}

func TestLaunchesDoNotReadAnUntouchedLog(t *testing.T) {
	idle, size := large(t)
	require.NoError(t, idle.Append(Record{Kind: Launch}))
	require.Less(t, bytesRead(t, func() {
		for range 3 {
			log := opened(t, idle.path)
			require.NoError(t, log.Append(Record{Kind: Launch}))
			require.NoError(t, log.Check())
			rotate(t, log)
		}
		require.NoError(t, idle.Check())
	}), size/2)
}

func TestThirtyLaunchesAtOnceReadALogOnce(t *testing.T) {
	log, size := large(t)
	require.NoError(t, log.Append(Record{Kind: Launch}))
	require.NoError(t, os.Remove(logfiles.Checkpoint(log.path)))
	require.Less(t, bytesRead(t, func() {
		var launches errgroup.Group
		for range 30 {
			launches.Go(func() error {
				log, err := Open(log.path)
				if err != nil {
					return err
				}
				return log.Append(Record{Kind: Launch})
			})
		}
		require.NoError(t, launches.Wait())
	}), 2*size)
	summary, err := verifyFiles(t, log.path)
	require.NoError(t, err)
	require.EqualValues(t, 71, summary.Records)
}

func TestAppendNeitherWaitsForAReadingNorSpoilsIt(t *testing.T) {
	log, size := large(t)
	require.NoError(t, os.Truncate(logfiles.Checkpoint(log.path), 0))
	var reading [16]byte
	changePoint(t, log, func(point *checkpoint, files *logfiles.Set) { reading = point.begin(files) })
	turn := openCheckpoint(log.path, 0)
	defer turn.close()
	require.NoError(t, lock(turn.file, 0))
	require.Less(t, bytesRead(t, func() { require.NoError(t, log.Append(Record{Kind: Connect})) }), size/2)
	changePoint(t, log, func(point *checkpoint, files *logfiles.Set) {
		require.True(t, point.matchesAll(files))
		require.Equal(t, reading, point.Reading)
		require.False(t, point.Intact)
	})
}

func TestAnEditIsNoticedDespiteTheCheckpoint(t *testing.T) {
	for name, edit := range map[string]func(*testing.T, *Log){
		"in place": func(t *testing.T, log *Log) { tamper(t, log.path) },
		"before an append": func(t *testing.T, log *Log) {
			tamper(t, log.path)
			require.NoError(t, log.Append(Record{Kind: Connect}))
		},
		"in a rotated file": func(t *testing.T, log *Log) { tamper(t, rotate(t, log)) },
		"in a copy that takes the log's place": func(t *testing.T, log *Log) {
			other := saved(t, contents(t, log.path))
			tamper(t, other)
			require.NoError(t, os.Rename(other, log.path))
		},
		"before a reboot": func(t *testing.T, log *Log) {
			rot(t, log)
			changePoint(t, log, func(point *checkpoint, _ *logfiles.Set) { point.Boot[0]++ })
		},
		"with a checkpoint of another format": func(t *testing.T, log *Log) {
			rot(t, log)
			changePoint(t, log, func(point *checkpoint, _ *logfiles.Set) { point.Format[14]++ })
		},
		"with a checkpoint that others can write": func(t *testing.T, log *Log) {
			rot(t, log)
			require.NoError(t, os.Chmod(logfiles.Checkpoint(log.path), 0o666))
		},
		"with a checkpoint that has another name": func(t *testing.T, log *Log) {
			rot(t, log)
			require.NoError(t, os.Link(logfiles.Checkpoint(log.path), log.path+".other"))
		},
		"with a checkpoint that is a link": func(t *testing.T, log *Log) {
			rot(t, log)
			require.NoError(t, os.Rename(logfiles.Checkpoint(log.path), log.path+".other"))
			require.NoError(t, os.Symlink(log.path+".other", logfiles.Checkpoint(log.path)))
		},
		"with another user's checkpoint": func(t *testing.T, log *Log) {
			rot(t, log)
			if os.Chown(logfiles.Checkpoint(log.path), os.Geteuid()+1, -1) != nil {
				t.Skip("needs root")
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			log, _ := large(t)
			edit(t, log)
			require.ErrorContains(t, log.Check(), "record 1 was altered")
			// The failed reading must not have left a checkpoint that vouches.
			_, err := Open(log.path)
			require.ErrorIs(t, err, ErrBroken)
		})
	}
}

func TestReadersShareANameOnlyWhileNothingElseChangesTheLog(t *testing.T) {
	log, _ := large(t)
	begin := func() (reading [16]byte) {
		changePoint(t, log, func(point *checkpoint, files *logfiles.Set) { reading = point.begin(files) })
		return reading
	}
	first := begin()
	require.NoError(t, log.Append(Record{Kind: Connect}))
	require.Equal(t, first, begin())
	tamper(t, log.path)
	require.NotEqual(t, first, begin())
}

func TestAReadingVouchesOnlyForWhatItRead(t *testing.T) {
	log, _ := large(t)
	require.NoError(t, os.Truncate(logfiles.Checkpoint(log.path), 0))
	var reader errgroup.Group
	reader.Go(log.Check)
	// Once the reading has begun, another takes its place, as after an edit.
	for replaced := false; !replaced; time.Sleep(time.Millisecond) {
		changePoint(t, log, func(point *checkpoint, _ *logfiles.Set) {
			if replaced = point.Format == checkpointFormat; replaced {
				point.Reading, point.Intact = [16]byte{1}, false
			}
		})
	}
	require.NoError(t, reader.Wait())
	changePoint(t, log, func(point *checkpoint, _ *logfiles.Set) { require.False(t, point.Intact) })
}

func TestAWriteInTheSameTickCannotKeepTheStamp(t *testing.T) {
	log, _ := large(t)
	changePoint(t, log, func(point *checkpoint, files *logfiles.Set) {
		written := point.Current.Modified
		point.advance(files.Current)
		require.Less(t, point.Current.Modified, written)
	})
}

func TestDamageThatLeavesNoStampIsFoundLater(t *testing.T) {
	for name, age := range map[string]func(*Log){
		"by a keeper that has run long": func(log *Log) { log.rereadAt = time.Time{} },
		"by any keeper": func(log *Log) {
			changePoint(t, log, func(point *checkpoint, _ *logfiles.Set) { point.RereadAt = 0 })
		},
	} {
		log, _ := large(t)
		rot(t, log)
		age(log)
		require.Eventually(t, func() bool { return log.Check() != nil }, 10*time.Second, time.Millisecond, name)
	}
}

func TestAKeeperThatKnowsNoCheckpointSharesTheLog(t *testing.T) {
	log, size := large(t)
	line, err := log.next(Version, Record{Kind: Launch})
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(log.path, append([]byte(contents(t, log.path)), line...), 0o600))
	require.NoError(t, log.Append(Record{Kind: Launch}))
	require.Greater(t, bytesRead(t, func() { require.NoError(t, log.Check()) }), size)
	require.Less(t, bytesRead(t, func() { require.NoError(t, log.Check()) }), size/2)
	require.Equal(t, 42, strings.Count(contents(t, log.path), `{"version":1,`))
}

func TestAFileSystemThatMakesUpItsTimesGetsNoCheckpoint(t *testing.T) {
	file, err := os.Open("/proc/self/status")
	require.NoError(t, err)
	defer file.Close()
	require.False(t, stampsAreSound(file))
}
