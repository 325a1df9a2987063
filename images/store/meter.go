package store

import (
	"context"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"golang.org/x/term"

	"github.com/imgtool/imgtool/shim/oneline"
)

// progressDelay is the wait for the first line. Each later one waits three times as long.
var progressDelay = 2 * time.Second

const (
	barDelay    = 300 * time.Millisecond
	barInterval = 100 * time.Millisecond
	barWidth    = 20
	eraseLine   = "\r\x1b[K"
)

// meter shows how far a transfer is, as a bar on a terminal and as a few lines elsewhere, and ends
// the transfer with its context.
type meter struct {
	ctx   context.Context
	out   io.Writer
	label string
	// columns is 0 unless out is a terminal.
	columns int

	mutex sync.Mutex
	// done counts up to size for each reader of the image, such as the checks and an engine. Each of
	// them starts by opening the bottom layer.
	done, size, readers int64
	bottom              v1.Hash
	// The bar is erased whenever no blob is open, so that other output finds the line empty.
	open        int
	drawn       bool
	start, next time.Time
}

func newMeter(ctx context.Context, out io.Writer, label string) *meter {
	m := &meter{ctx: ctx, out: out, label: oneline.Text(label)}
	if file, ok := out.(*os.File); ok && os.Getenv("TERM") != "dumb" {
		m.columns, _, _ = term.GetSize(int(file.Fd()))
	}
	return m
}

// expect gives the meter the images to transfer.
func (m *meter) expect(images []v1.Image) {
	seen := map[v1.Hash]bool{}
	for _, image := range images {
		manifest, err := image.Manifest()
		if err != nil {
			continue // the transfer reports it
		}
		for _, layer := range manifest.Layers {
			if len(seen) == 0 {
				m.bottom = layer.Digest
			}
			if !seen[layer.Digest] {
				seen[layer.Digest], m.size = true, m.size+layer.Size
			}
		}
	}
}

// begin notes that bytes may move until end is called.
func (m *meter) begin() (end func()) {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	m.open++
	return sync.OnceFunc(func() {
		m.mutex.Lock()
		defer m.mutex.Unlock()
		m.open--
		if m.open == 0 && m.drawn {
			fmt.Fprint(m.out, eraseLine)
			m.drawn = false
		}
	})
}

// advance records that the transfer has moved on by some bytes.
func (m *meter) advance(bytes int64) {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	now := time.Now()
	if m.start.IsZero() {
		m.start, m.next = now, now.Add(progressDelay)
		if m.columns > 0 {
			m.next = now.Add(min(barDelay, progressDelay))
		}
	}
	m.done += bytes
	if m.out == nil || m.open == 0 || now.Before(m.next) {
		return
	}
	percent := int(min(100*m.done/max(m.size*max(m.readers, 1), 1), 100))
	figure := fmt.Sprintf("%d%% of %d MB", percent, m.size/1e6)
	if m.columns == 0 {
		fmt.Fprintf(m.out, "%s: %s\n", m.label, figure)
		m.next = now.Add(3 * now.Sub(m.start))
		return
	}
	// A line that wrapped could not be drawn over.
	bar := fmt.Sprintf(" [%-*s] %s", barWidth, strings.Repeat("=", percent*barWidth/100), figure)
	line := fmt.Sprintf("%.*s%s", max(m.columns-1-len(bar), 0), m.label, bar)
	fmt.Fprintf(m.out, "%s%.*s", eraseLine, m.columns-1, line)
	m.drawn, m.next = true, now.Add(barInterval)
}

// count passes a blob through the meter. A nil meter leaves it as it is.
func (m *meter) count(blob io.ReadCloser, digest v1.Hash) io.ReadCloser {
	if m == nil {
		return blob
	}
	m.mutex.Lock()
	if digest == m.bottom {
		m.readers++
	}
	m.mutex.Unlock()
	return meteredBlob{blob, m, m.begin()}
}

type meteredBlob struct {
	io.ReadCloser
	meter *meter
	end   func()
}

func (b meteredBlob) Read(p []byte) (int, error) {
	if err := b.meter.ctx.Err(); err != nil {
		return 0, err
	}
	n, err := b.ReadCloser.Read(p)
	b.meter.advance(int64(n))
	return n, err
}

func (b meteredBlob) Close() error {
	b.end()
	return b.ReadCloser.Close()
}
