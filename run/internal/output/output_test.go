package output

import (
	"bytes"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/internal/stream"
	"github.com/imgtool/imgtool/run/internal/state"
)

func printed(t *testing.T, folder state.Folder, lines int) string {
	var out strings.Builder
	require.NoError(t, Print(t.Context(), folder, &out, &out, lines, false))
	return out.String()
}

func TestOutputOfVersion1GoesOnAfterATornFrame(t *testing.T) {
	folder := state.Folder(t.TempDir())
	assert.Empty(t, printed(t, folder, -1))
	const stored = "1\x00\x00\x00\x05one\nt" + "2\x00\x00\x00\x03wo\n" + "1\x00\x00\x00\x40torn, and longer than what follows"
	require.NoError(t, os.WriteFile(folder.Path(state.Output), []byte(stored), 0o600))
	Open(folder).Append(stream.Frame{Kind: stream.Stdout, Data: []byte("three\n")})
	for lines, want := range map[int]string{-1: "one\ntwo\nthree\n", 0: "", 1: "three\n", 2: "two\nthree\n", 9: "one\ntwo\nthree\n"} {
		assert.Equal(t, want, printed(t, folder, lines), lines)
	}
}

func TestOnlyTheLatestOutputIsKept(t *testing.T) {
	folder := state.Folder(t.TempDir())
	log := Open(folder)
	for _, letter := range "abc" {
		for range maxSize / stream.Chunk {
			log.Append(stream.Frame{Kind: stream.Stdout, Data: bytes.Repeat([]byte{byte(letter)}, stream.Chunk)})
		}
	}
	assert.True(t, printed(t, folder, -1) == strings.Repeat("b", maxSize)+strings.Repeat("c", maxSize))
}
