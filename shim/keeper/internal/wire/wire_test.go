package wire

import (
	"bytes"
	"testing"

	"github.com/stretchr/testify/require"
)

func FuzzRead(f *testing.F) {
	f.Add([]byte(`keeper0000002b{"version":1,"token":"t","purpose":"hello"}GET`))
	f.Add([]byte("keeperffffffff"))
	f.Fuzz(func(t *testing.T, data []byte) {
		in := bytes.NewReader(data)
		var greeting, again Greeting
		err := Read(in, 64, &greeting)
		require.LessOrEqual(t, len(data)-in.Len(), 14+64)
		if err == nil {
			var frame bytes.Buffer
			require.NoError(t, Write(&frame, greeting))
			frame.WriteString("rest")
			require.NoError(t, Read(&frame, MaxFrame, &again))
			require.Equal(t, greeting, again)
			require.Equal(t, "rest", frame.String())
		}
	})
}
