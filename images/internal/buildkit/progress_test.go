package buildkit

import (
	"io"
	"testing"

	"github.com/moby/buildkit/client"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestOutputKeepsTheLinesOfEachStreamWhole(t *testing.T) {
	const stdout, stderr = 1, 2
	display, err := NewDisplay(io.Discard, "quiet")
	require.NoError(t, err)
	defer display.Close()
	display.record(nil, &client.SolveStatus{
		Vertexes: []*client.Vertex{{Digest: "step"}},
		Logs: []*client.VertexLog{
			{Vertex: "step", Stream: stderr, Data: []byte("E")},
			{Vertex: "step", Stream: stdout, Data: []byte("Err:1 404\n")},
			{Vertex: "step", Stream: stderr, Data: []byte(": Failed to fetch\nlast")},
		},
	})
	_, log := display.Output("step")
	assert.Equal(t, "Err:1 404\nE: Failed to fetch\nlast\n", log)
}
