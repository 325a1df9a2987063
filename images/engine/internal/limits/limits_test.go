package limits

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestOn(t *testing.T) {
	const all = "memory swap cpu pids"
	for name, c := range map[string]struct {
		asked       Asked
		controllers string
		want        Set
		refusal     string
	}{
		"nothing":    {controllers: all},
		"defaults":   {Asked{Defaults: true}, all, Set{Memory: 12 << 30, MemoryAndSwap: 12 << 30, Pids: 8192, ShmSize: 2 << 30}, ""},
		"lifted":     {Asked{Defaults: true, Memory: -1, Pids: -1}, all, Set{Pids: -1, ShmSize: 2 << 30}, ""},
		"no cgroups": {Asked{Defaults: true}, "", Set{ShmSize: 2 << 30}, ""},
		"a fraction": {Asked{CPUs: 1.1}, all, Set{CPUQuota: 110_000}, ""},
		"no swap":    {Asked{Memory: 1 << 30}, "memory", Set{}, "--memory can't be enforced: the kernel doesn't count swap"},
		"no cpu":     {Asked{CPUs: 1}, "memory swap pids", Set{}, "--cpus can't be enforced"},
	} {
		t.Run(name, func(t *testing.T) {
			got, err := c.asked.On(Machine{Memory: 16 << 30, CPUs: 4, Controllers: strings.Fields(c.controllers)})
			assert.Equal(t, c.want, got)
			if c.refusal == "" {
				require.NoError(t, err)
			} else {
				require.ErrorContains(t, err, c.refusal)
			}
		})
	}
}

func TestReadBlamesOnlyTheContainersOwnLimit(t *testing.T) {
	type files = map[string]string
	for name, c := range map[string]struct {
		files files
		want  Reached
	}{
		"v2":               {files{"memory.events": "max 9\noom 1\noom_kill 1\n"}, Reached{Memory: true}},
		"v2, from above":   {files{"memory.events": "max 0\noom 0\noom_kill 1\n"}, Reached{}},
		"v2, only cache":   {files{"memory.events": "max 9\noom 0\noom_kill 0\n"}, Reached{}},
		"v1":               {files{"memory.oom_control": "oom_kill 1\n", "memory.max_usage_in_bytes": "67108864\n"}, Reached{Memory: true}},
		"v1, from above":   {files{"memory.oom_control": "oom_kill 1\n", "memory.max_usage_in_bytes": "4096\n"}, Reached{}},
		"v1, only cache":   {files{"memory.oom_control": "oom_kill_disable 1\noom_kill 0\n", "memory.max_usage_in_bytes": "67108864\n"}, Reached{}},
		"pids":             {files{"pids.events": "max 2\n", "pids.peak": "20\n"}, Reached{Pids: true}},
		"pids, old Linux":  {files{"pids.events": "max 2\n"}, Reached{Pids: true}},
		"pids, from above": {files{"pids.events": "max 2\n", "pids.peak": "7\n"}, Reached{}},
	} {
		dir := t.TempDir()
		for file, text := range c.files {
			require.NoError(t, os.WriteFile(filepath.Join(dir, file), []byte(text), 0o600))
		}
		var got Reached
		got.Read(Set{Memory: 64 << 20, Pids: 20}, []string{dir})
		assert.Equal(t, c.want, Reached{Memory: got.Memory, Pids: got.Pids}, name)
	}
}
