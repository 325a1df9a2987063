// Package excerpt keeps the start of another program's messages.
package excerpt

import (
	"bytes"
	"sync"
)

const limit = 64 << 10

// Buffer takes any amount of text and keeps the first 64 KiB. Its zero value is empty.
type Buffer struct {
	mu   sync.Mutex
	text []byte
}

func (b *Buffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.text = append(b.text, p[:min(len(p), limit-len(b.text))]...)
	return len(p), nil
}

// String returns the kept text. It leaves out a line that was cut, because half of a secret would
// not be masked.
func (b *Buffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	text := b.text
	if len(text) == limit {
		text = text[:bytes.LastIndexByte(text, '\n')+1]
	}
	return string(bytes.TrimSpace(text))
}
