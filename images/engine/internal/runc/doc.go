// Package runc unpacks images and drives runc, from a helper process with namespaces of its own.
// The helper is the current executable, started again. It is root there even for an ordinary user,
// its mounts end with it, and it outlives a killed parent just long enough to clean up.
package runc
