package store

import (
	"context"
	"fmt"
	"io"
	"sync"
	"time"
)

// A transfer that ends sooner prints nothing.
var progressInterval = 2 * time.Second

// meter reports the bytes of a transfer, and ends it with its context.
type meter struct {
	ctx   context.Context
	out   io.Writer
	label string

	mutex    sync.Mutex
	bytes    int64
	lastLine time.Time
}

func newMeter(ctx context.Context, out io.Writer, label string) *meter {
	return &meter{ctx: ctx, out: out, label: label}
}

// advance records that the transfer has moved on by some bytes.
func (m *meter) advance(bytes int64) {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	if m.lastLine.IsZero() {
		m.lastLine = time.Now()
	}
	m.bytes += bytes
	if m.out != nil && time.Since(m.lastLine) >= progressInterval {
		fmt.Fprintf(m.out, "%s: %d MB\n", m.label, m.bytes/1e6)
		m.lastLine = time.Now()
	}
}

// count passes a blob through the meter. A nil meter leaves it as it is.
func (m *meter) count(blob io.ReadCloser) io.ReadCloser {
	if m == nil {
		return blob
	}
	return meteredBlob{blob, m}
}

type meteredBlob struct {
	io.ReadCloser
	meter *meter
}

func (b meteredBlob) Read(p []byte) (int, error) {
	if err := b.meter.ctx.Err(); err != nil {
		return 0, err
	}
	n, err := b.ReadCloser.Read(p)
	b.meter.advance(int64(n))
	return n, err
}
