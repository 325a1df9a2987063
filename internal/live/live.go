// Package live holds a value that is replaced while others rely on it.
package live

import (
	"context"
	"sync"
)

// Value is safe for concurrent use. It starts as T's zero value.
type Value[T any] struct {
	mu    sync.Mutex
	value T
	// replaced is closed at the next Store. It is nil while nobody waits.
	replaced chan struct{}
}

// Load returns the current value.
func (v *Value[T]) Load() T {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.value
}

// Store replaces the value.
func (v *Value[T]) Store(value T) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.replaced != nil {
		close(v.replaced)
	}
	v.value, v.replaced = value, nil
}

// Await returns the value once it is one that is wanted, or else the last one when ctx ends.
func (v *Value[T]) Await(ctx context.Context, wanted func(T) bool) T {
	for {
		v.mu.Lock()
		if v.replaced == nil {
			v.replaced = make(chan struct{})
		}
		value, replaced := v.value, v.replaced
		v.mu.Unlock()
		if wanted(value) {
			return value
		}
		select {
		case <-replaced:
		case <-ctx.Done():
			return value
		}
	}
}

// While returns a context that ends once a condition no longer holds for the value.
func (v *Value[T]) While(ctx context.Context, holds func(T) bool) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	go func() {
		defer cancel()
		v.Await(ctx, func(value T) bool { return !holds(value) })
	}()
	return ctx, cancel
}
