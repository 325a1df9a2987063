package limits

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/docker/go-units"
)

// Reached says which limits a container ran into.
type Reached struct {
	Memory, Pids bool
	// MemoryFull means that the container used all of its memory, which the file cache alone can do.
	MemoryFull bool
}

// Counted reports whether the set has a limit that a cgroup counts the hits of.
func (s Set) Counted() bool { return s.Memory > 0 || s.Pids > 0 }

// Read adds what the counters in a container's cgroups show. The kernel also counts there what the
// machine's limits or an outer cgroup's did, so a hit needs the container's own limit to be reached.
func (r *Reached) Read(s Set, cgroups []string) {
	for _, dir := range cgroups {
		count := func(file, key string) int64 { return counter(filepath.Join(dir, file), key) }
		if s.Memory > 0 {
			peak := max(count("memory.max_usage_in_bytes", ""), count("memory.memsw.max_usage_in_bytes", ""))
			r.MemoryFull = r.MemoryFull || count("memory.events", "max ") > 0 || peak > s.Memory-units.MiB
			r.Memory = r.Memory || count("memory.events", "oom ") > 0 ||
				r.MemoryFull && count("memory.oom_control", "oom_kill ") > 0
		}
		if s.Pids > 0 && count("pids.events", "max ") > 0 {
			peak := count("pids.peak", "") // since Linux 6.1
			r.Pids = r.Pids || peak < 0 || peak >= s.Pids
		}
	}
}

// counter returns the number after a line's prefix, or -1.
func counter(file, prefix string) int64 {
	text, _ := os.ReadFile(file) // each cgroup has only some of the files
	for line := range strings.Lines(string(text)) {
		value, found := strings.CutPrefix(line, prefix)
		if n, err := strconv.ParseInt(strings.TrimSpace(value), 10, 64); found && err == nil {
			return n
		}
	}
	return -1
}

// Explain tells the user of a command that failed which limits it had reached.
func (r Reached) Explain(w io.Writer, s Set, code int) {
	if code == 0 || w == nil {
		return
	}
	if r.Memory {
		fmt.Fprintf(w, "imgtool: the container ran out of memory, and a process was killed (--memory %s)\n",
			units.BytesSize(float64(s.Memory)))
	}
	if r.Pids {
		fmt.Fprintf(w, "imgtool: the container reached its limit on processes and threads (--pids-limit %d)\n", s.Pids)
	}
}
