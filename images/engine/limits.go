package engine

// Limits bounds what a container may use. A field that is zero is left to the engine, or to Defaults.
// A limit that is set and can't be enforced fails the launch before its command starts.
type Limits struct {
	// Memory is in bytes, and includes swap. Pids counts processes and threads. For both, a negative
	// value means no limit.
	Memory, Pids int64
	// CPUs is how many processors' time the container may use.
	CPUs float64
	// ShmSize is the size of /dev/shm in bytes.
	ShmSize int64
	// Defaults derives the fields that are zero from the engine's machine, where they can be enforced.
	Defaults bool
}
