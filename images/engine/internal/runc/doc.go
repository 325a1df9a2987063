// Package runc unpacks images and drives runc, from a helper process with namespaces of its own.
// The helper is the current executable, started again. It is root there even for an ordinary user,
// and its mounts end with it.
//
// No SIGKILL leaves a container running. The helper is PID 1 of a namespace that holds runc and the
// container, so the kernel kills both when the helper ends. The helper ends when runc does, and
// outlives a killed parent just long enough to kill the container and clean up. Helper.Remove
// deletes whatever is left.
package runc
