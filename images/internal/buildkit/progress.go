package buildkit

import (
	"bytes"
	"context"
	"io"
	"slices"
	"sync"

	"github.com/moby/buildkit/client"
	"github.com/moby/buildkit/util/progress/progressui"
	"github.com/opencontainers/go-digest"
)

// logTail is how much of each step's output is kept for explaining its failure.
const logTail = 32 << 10

// Display shows solves that run at once in one of BuildKit's progress displays.
type Display struct {
	updates chan *client.SolveStatus
	done    chan struct{}

	mu    sync.Mutex
	steps map[digest.Digest]*step
}

type step struct {
	// owner is the solve whose copy of a shared step's output is shown.
	owner chan *client.SolveStatus
	name  string
	log   []byte
	// unfinished holds the start of a line of standard output, and of standard error. BuildKit
	// sends the two in pieces of any size, and a piece of one inside a line of the other would hide
	// its cause.
	unfinished [2][]byte
}

func (s *step) add(stream int, data []byte) {
	pending := &s.unfinished[stream%2]
	*pending = append(*pending, data...)
	end := bytes.LastIndexByte(*pending, '\n') + 1
	s.log, *pending = tail(append(s.log, (*pending)[:end]...)), tail((*pending)[end:])
}

func tail(log []byte) []byte { return log[max(0, len(log)-logTail):] }

// NewDisplay starts a display. The mode is one of BuildKit's: auto, plain, tty, quiet or rawjson.
func NewDisplay(out io.Writer, mode string) (*Display, error) {
	ui, err := progressui.NewDisplay(out, progressui.DisplayMode(mode))
	if err != nil {
		return nil, err
	}
	d := &Display{updates: make(chan *client.SolveStatus), done: make(chan struct{}), steps: map[digest.Digest]*step{}}
	go func() {
		defer close(d.done)
		// It ends with the channel and not with the build's context, as solves write until they
		// return.
		_, _ = ui.UpdateFrom(context.Background(), d.updates)
	}()
	return d, nil
}

// Close draws the display for the last time.
func (d *Display) Close() {
	close(d.updates)
	<-d.done
}

// follow shows one solve's updates until it closes the channel.
func (d *Display) follow(solve chan *client.SolveStatus) {
	for update := range solve {
		d.record(solve, update)
		d.updates <- update
	}
}

func (d *Display) record(solve chan *client.SolveStatus, update *client.SolveStatus) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, vertex := range update.Vertexes {
		if d.steps[vertex.Digest] == nil {
			d.steps[vertex.Digest] = &step{owner: solve, name: vertex.Name}
		}
	}
	update.Logs = slices.DeleteFunc(update.Logs, func(log *client.VertexLog) bool {
		s := d.steps[log.Vertex]
		if s == nil {
			return false
		}
		if s.owner != solve {
			return true
		}
		s.add(log.Stream, log.Data)
		return false
	})
}

// Output returns a step's name and the end of its output. It is whole once every solve has
// returned.
func (d *Display) Output(vertex digest.Digest) (name, log string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if s := d.steps[vertex]; s != nil {
		return s.name, string(s.log) + string(bytes.Join(s.unfinished[:], []byte("\n")))
	}
	return "", ""
}
