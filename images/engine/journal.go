package engine

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"

	"github.com/imgtool/imgtool/images/engine/internal/scratch"
	"github.com/imgtool/imgtool/internal/cache"
)

// journal lists the pending removals of one loaded image, one file each, in a scratch folder. The
// folder is locked while this process lives; once it isn't, the next process runs what it lists.
//
// Podman and Docker work without a cache folder, so a journal that can't be written records
// nothing.
type journal struct {
	folder *scratch.Folder
	count  atomic.Int64
}

// openJournal runs the removals that killed processes left on this engine, and starts a new
// journal.
func (c *client) openJournal(ctx context.Context) *journal {
	j := &journal{}
	path, err := cache.Path(removalsFolder, c.folderName())
	if err != nil {
		return j
	}
	dir, err := scratch.Open(path, func(folder string) error { return replay(ctx, folder) })
	if err == nil {
		j.folder, _ = dir.New()
	}
	return j
}

// record notes a removal's command until forget is called.
func (j *journal) record(args []string) (forget func()) {
	if j.folder == nil {
		return func() {}
	}
	path := filepath.Join(j.folder.Path, fmt.Sprintf("%012d", j.count.Add(1)))
	text, _ := json.Marshal(args) // strings always encode
	_ = os.WriteFile(path, text, 0o600)
	return func() { _ = os.Remove(path) }
}

func (j *journal) close() {
	if j.folder != nil {
		_ = os.Remove(j.folder.Path) // it stays if a launch is still running
		_ = j.folder.Close()
	}
}

// replay runs an abandoned journal's removals, the newest first, since a container must go before
// its network and its image.
func replay(ctx context.Context, folder string) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	entries, err := os.ReadDir(folder)
	if err != nil {
		return err
	}
	for _, entry := range slices.Backward(entries) {
		var args []string
		text, _ := os.ReadFile(filepath.Join(folder, entry.Name()))
		if json.Unmarshal(text, &args) == nil && len(args) > 0 {
			_ = detached(ctx, args).Run() // it fails where a watcher has already done the job
		}
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	return os.RemoveAll(folder)
}
