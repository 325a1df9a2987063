package follow_test

import (
	"errors"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/shim/launch/internal/follow"
)

func TestFollow(t *testing.T) {
	name := t.TempDir() + "/log"
	require.NoError(t, os.WriteFile(name, []byte("an earlier launch\n"), 0o600))
	file := follow.FromEnd(name)
	after := func(text string) (lines []string) {
		out, err := os.OpenFile(name, os.O_APPEND|os.O_CREATE|os.O_RDWR, 0o600)
		require.NoError(t, err)
		defer out.Close()
		_, err = out.WriteString(text)
		require.NoError(t, err)
		require.NoError(t, file.Read(func(line []byte) error {
			lines = append(lines, string(line))
			return nil
		}))
		return lines
	}
	require.Equal(t, []string{"a\n"}, after("a\nb"))
	require.Equal(t, []string{"bc\n"}, after("c\n"))
	require.Empty(t, after(strings.Repeat("x", 3<<20)))
	require.Equal(t, []string{"d\n"}, after("end of the long line\nd\n"))

	require.NoError(t, os.WriteFile(name, []byte("e\n"), 0o600))
	away := errors.New("away")
	require.ErrorIs(t, file.Read(func([]byte) error { return away }), away)
	require.Equal(t, []string{"e\n", "f\n"}, after("f\n"))

	require.NoError(t, os.Rename(name, name+".old"))
	require.Equal(t, []string{"a new file\n"}, after("a new file\n"))

	require.NoError(t, os.Remove(name))
	require.NoError(t, syscall.Mkfifo(name, 0o600))
	require.NoError(t, file.Read(func([]byte) error { return away }))
}
