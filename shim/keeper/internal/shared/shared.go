// Package shared makes a value once for all who need it, so that a thousand repositories with one
// credential cost what one does.
package shared

import (
	"runtime"
	"sync"
	"weak"
)

// values holds a weak.Pointer for each key.
var values sync.Map

// Get returns the value that was made for an equal key, while anyone still holds it, and otherwise
// makes one. As with a context's keys, give each use a type of its own. Callers that come at the
// same moment may each get their own value.
func Get[T any](key any, create func() (*T, error)) (*T, error) {
	if known, found := values.Load(key); found {
		if value := known.(weak.Pointer[T]).Value(); value != nil {
			return value, nil
		}
	}
	value, err := create()
	if err != nil {
		return nil, err
	}
	pointer := weak.Make(value)
	values.Store(key, pointer)
	runtime.AddCleanup(value, func(key any) { values.CompareAndDelete(key, pointer) }, key)
	return value, nil
}
