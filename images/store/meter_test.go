package store

import (
	"bytes"
	"io"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/creack/pty"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// transfer has two readers take a layer of 100 MB, in steps of a second.
func transfer(t *testing.T, out io.Writer, steps int64) {
	synctest.Test(t, func(t *testing.T) {
		m := newMeter(t.Context(), out, "reading an image with a long name")
		m.size = 100e6
		for range 2 {
			defer m.count(io.NopCloser(nil), v1.Hash{}).Close()
		}
		for range steps {
			m.advance(2 * m.size / steps)
			time.Sleep(time.Second)
		}
	})
}

func TestALongTransferPrintsFewLines(t *testing.T) {
	var out bytes.Buffer
	transfer(t, &out, 1000)
	lines := strings.Split(strings.TrimSpace(out.String()), "\n")
	assert.Len(t, lines, 5)
	assert.Equal(t, "reading an image with a long name: 51% of 100 MB", lines[len(lines)-1])
}

func TestATerminalGetsOneBar(t *testing.T) {
	t.Setenv("TERM", "xterm")
	screen, terminal, err := pty.Open()
	require.NoError(t, err)
	defer screen.Close()
	require.NoError(t, pty.Setsize(screen, &pty.Winsize{Rows: 24, Cols: 48}))
	transfer(t, terminal, 3)
	require.NoError(t, terminal.Close())
	shown, _ := io.ReadAll(screen) // it ends in EIO
	assert.Equal(t, []string{
		"", "reading an [=============       ] 66% of 100 MB", "reading an [=================== ] 99% of 100 MB", "",
	}, strings.Split(string(shown), eraseLine))
}
