package audit

import (
	"bufio"
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
)

// sample returns the lines of a log that version 1 wrote. Every later release must verify it.
func sample(t testing.TB) []string {
	t.Helper()
	log, err := os.ReadFile("testdata/v1.jsonl")
	require.NoError(t, err)
	return slices.Collect(strings.Lines(string(log)))
}

func verify(lines ...string) (Summary, error) {
	return Verify(strings.NewReader(strings.Join(lines, "")), "")
}

func saved(t *testing.T, lines ...string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "audit.jsonl")
	require.NoError(t, os.WriteFile(path, []byte(strings.Join(lines, "")), 0o600))
	return path
}

func contents(t *testing.T, path string) string {
	t.Helper()
	log, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(log)
}

func TestTheFirstBreakIsNamed(t *testing.T) {
	l := sample(t)
	rehashed, err := Record{Version: 1, Seq: 1, Prev: noHash, Kind: Launch}.encode()
	require.NoError(t, err)
	for want, lines := range map[string][]string{
		"line 2: record 2 was altered: its hash": {l[0], strings.Replace(l[1], "allowed", "refused", 1), "junk\n"},
		"line 1: record 1 was removed":           l[1:],
		"line 2: records 2 to 3 were removed":    {l[0], l[3]},
		"line 2: records were reordered":         {l[0], l[2], l[1]},
		"line 3: record 2 is repeated":           {l[0], l[1], l[1]},
		"line 2: record 2 does not follow":       {string(rehashed), l[1]},
		"line 2: an empty line":                  {l[0], "\n", l[1]},
		"line 2: this is no audit record":        {l[0], l[1][:40] + "\n", l[2]},
		"line 1: this is no audit record":        {"some other file"},
		"line 1: it is longer than":              {strings.Repeat("x", 2*maxLine)},
		"ends in CRLF":                           {strings.Replace(l[0], "\n", "\r\n", 1)},
		"byte order mark":                        {"\ufeff", l[0]},
		"line 1: record 1 was altered":           {strings.TrimSpace(strings.Replace(l[0], "allowed", "refused", 1))},
	} {
		_, err := verify(lines...)
		require.ErrorIs(t, err, ErrBroken, want)
		require.ErrorContains(t, err, want)

		path := saved(t, lines...)
		_, err = Open(path)
		require.ErrorIs(t, err, ErrBroken, want)
		require.Equal(t, strings.Join(lines, ""), contents(t, path), "a broken log is evidence")

		var shown bytes.Buffer
		require.NoError(t, Show(&shown, strings.NewReader(strings.Join(lines, ""))))
		require.Contains(t, shown.String(), "BROKEN line", want)
	}
}

func TestAnotherFileIsNeverTakenForAnUnfinishedRecord(t *testing.T) {
	l := sample(t)
	for _, text := range []string{
		`{"important": "settings", "half`, `{"version":1,"name":"half`, `{"version":1,"seq":1}`, "{\"a\":1}\n",
		strings.Repeat("\x00", 512), l[1][:120],
	} {
		path := saved(t, text)
		_, err := Open(path)
		require.ErrorIs(t, err, ErrBroken, "%q", text)
		require.Equal(t, text, contents(t, path))
		_, err = verify(text)
		require.ErrorIs(t, err, ErrBroken, "%q", text)
	}
	for _, text := range []string{l[0][:120], l[0] + "\x00\x00", l[0] + l[1][:9] + "\x00"} {
		_, err := Open(saved(t, text))
		require.NoError(t, err, "%q", text)
	}
}

func TestARecordWithAFieldOrKindOfALaterReleaseKeepsTheChain(t *testing.T) {
	body := string(opening(1, 1, noHash)) + `","kind":"something-new","new_field":1`
	path := saved(t, fmt.Sprintf("%s%s%x\"}\n", body, hashKey, sha256.Sum256([]byte(body))))
	log, err := Open(path)
	require.NoError(t, err)
	require.NoError(t, log.Append(Record{Kind: Launch}))
	var shown bytes.Buffer
	require.NoError(t, Show(&shown, strings.NewReader(contents(t, path))))
	require.Regexp(t, `^1 \S+ something-new\n2 \S+ launch\n$`, shown.String())
}

// Every release writes the same record the same, so a field that it adds is left out when empty.
func TestVersion1RecordsAreWrittenTheSame(t *testing.T) {
	for _, line := range sample(t) {
		var record Record
		require.NoError(t, json.Unmarshal([]byte(line), &record))
		again, err := record.encode()
		require.NoError(t, err)
		require.Equal(t, line, string(again))
	}
}

func TestEveryAlteredByteIsNoticed(t *testing.T) {
	log := []byte(strings.Join(sample(t), ""))
	for i := range log {
		log[i] ^= 1
		_, err := Verify(bytes.NewReader(log), "")
		log[i] ^= 1
		found := new(Break)
		require.ErrorAs(t, err, &found, "byte %d", i)
		require.EqualValues(t, bytes.Count(log[:i], []byte("\n"))+1, found.Line)
	}
}

func TestALaterVersionIsNoTampering(t *testing.T) {
	line, err := Record{Version: 3, Seq: 1, Prev: noHash}.encode()
	require.NoError(t, err)
	_, err = verify(string(line))
	require.ErrorContains(t, err, "use a later release")
	require.NotErrorIs(t, err, ErrBroken)
}

func TestAWriteCutAtAnyByteIsNoTampering(t *testing.T) {
	l := sample(t)
	for cut := 1; cut < len(l[1]); cut++ {
		path := saved(t, l[0], l[1][:cut])
		_, err := verify(contents(t, path))
		require.NoError(t, err)
		log, err := Open(path)
		require.NoError(t, err)
		require.NoError(t, log.Append(Record{Kind: Launch}))
		require.NoError(t, log.Check())
		summary, err := verify(contents(t, path))
		require.NoError(t, err)
		require.EqualValues(t, 3, summary.Records)
		require.Equal(t, cut < len(l[1])-1, strings.Contains(contents(t, path), `"kind":"recovery"`))
	}
}

func TestAFullDiskLeavesTheLogIntact(t *testing.T) {
	path := saved(t, sample(t)...)
	log, err := Open(path)
	require.NoError(t, err)
	before := contents(t, path)
	// The limit also holds for the list of opened files that go test keeps.
	var usual syscall.Rlimit
	require.NoError(t, syscall.Getrlimit(syscall.RLIMIT_FSIZE, &usual))
	require.NoError(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{Cur: 6 << 20, Max: usual.Max}))
	err = log.Append(Record{Kind: Launch, Detail: strings.Repeat("x", 7<<20)})
	require.NoError(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &usual))
	require.ErrorContains(t, err, "writing the audit log")
	require.Equal(t, before, contents(t, path))
	require.NoError(t, log.Append(Record{Kind: Launch}))
}

func TestOnlyARegularFileIsALog(t *testing.T) {
	for _, path := range []string{os.DevNull, t.TempDir(), filepath.Join(t.TempDir(), "missing", "log")} {
		_, err := Open(path)
		require.ErrorContains(t, err, path)
	}
}

const writerVariable = "AUDIT_TEST_WRITER"

// TestMain doubles as a writer that says which records are acknowledged, until it is killed.
func TestMain(m *testing.M) {
	if path := os.Getenv(writerVariable); path != "" {
		log, err := Open(path)
		for i := 0; err == nil; i++ {
			target := strconv.Itoa(os.Getpid()) + "-" + strconv.Itoa(i)
			if err = log.Append(Record{Kind: Connect, Target: target, Detail: strings.Repeat("x", 9000)}); err == nil {
				fmt.Println(target)
			}
		}
		panic(err)
	}
	os.Exit(m.Run())
}

func TestKilledWritersShareOneChainAndLoseNothing(t *testing.T) {
	path := saved(t)
	acknowledged := make([][]string, 8)
	var writers errgroup.Group
	for i := range acknowledged {
		writers.Go(func() error {
			cmd := exec.CommandContext(t.Context(), os.Args[0])
			cmd.Env = append(os.Environ(), writerVariable+"="+path)
			out, _ := cmd.StdoutPipe()
			if err := cmd.Start(); err != nil {
				return err
			}
			for lines := bufio.NewScanner(out); lines.Scan(); {
				if acknowledged[i] = append(acknowledged[i], lines.Text()); len(acknowledged[i]) == 20+i {
					_ = cmd.Process.Kill()
				}
			}
			if _ = cmd.Wait(); cmd.ProcessState.Exited() {
				return fmt.Errorf("a writer gave up: %v", cmd.ProcessState)
			}
			return nil
		})
	}
	require.NoError(t, writers.Wait())
	log := contents(t, path)
	_, err := verify(log)
	require.NoError(t, err)
	written := map[string]bool{}
	for line := range strings.Lines(log) {
		_, rest, _ := strings.Cut(line, `"target":"`)
		target, _, _ := strings.Cut(rest, `"`)
		written[target] = true
	}
	for _, target := range slices.Concat(acknowledged...) {
		require.True(t, written[target], target)
	}
}

func FuzzRead(f *testing.F) {
	f.Add(strings.Join(sample(f)[:2], ""))
	f.Add("{\"kind\":\"\\u001b[2J\",\"argv\":[\"\\n\"]}\n\x1b\n{")
	f.Fuzz(func(t *testing.T, log string) {
		var shown bytes.Buffer
		require.NoError(t, Show(&shown, strings.NewReader(log)))
		require.NotContains(t, shown.String(), "\x1b")
		require.Len(t, slices.Collect(strings.Lines(shown.String())), len(slices.Collect(strings.Lines(log))))
		if summary, err := verify(log); err == nil {
			require.NotContains(t, shown.String(), "BROKEN")
			_, err = Verify(io.LimitReader(strings.NewReader(log), int64(len(log)-summary.Torn)), summary.Head)
			require.NoError(t, err)
		}
	})
}
