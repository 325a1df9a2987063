package secrets

import (
	"io"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/require"
)

const key = "sk-made/up+key0123"

func readerOf(parts ...io.Reader) io.Reader {
	var set Set
	set.Keep(key)
	return set.Reader(io.MultiReader(parts...))
}

func FuzzReader(f *testing.F) {
	for cut := range len(key) + 8 {
		f.Add("sk-m ", "sk-made\n", uint(cut))
	}
	f.Fuzz(func(t *testing.T, before, after string, cut uint) {
		text := before + key + after
		cut %= uint(len(text))
		for _, r := range []io.Reader{
			readerOf(strings.NewReader(text[:cut]), strings.NewReader(text[cut:])),
			readerOf(iotest.OneByteReader(strings.NewReader(text))),
		} {
			got, err := io.ReadAll(r)
			require.NoError(t, err)
			require.Len(t, got, len(text))
			require.Equal(t, strings.Repeat("*", len(key)-headSize+1), string(got[len(before)+headSize-1:][:len(key)-headSize+1]))
			if !strings.Contains(before+after, "k") && !strings.ContainsAny(before+after, "YZ") {
				require.Equal(t, before+after, string(got[:len(before)])+string(got[len(before)+len(key):]))
			}
		}
	})
}

func TestTheWaitTellsNothingPastTheHead(t *testing.T) {
	for _, guess := range []string{"sk-made/up", "sk-mwrong0"} {
		got, err := io.ReadAll(readerOf(strings.NewReader("echo "+guess), iotest.ErrReader(io.ErrUnexpectedEOF)))
		require.ErrorIs(t, err, io.ErrUnexpectedEOF)
		require.Equal(t, "echo ", string(got))
	}
}
