package daemon

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/moby/sys/atomicwriter"

	"github.com/imgtool/imgtool/internal/userdirs"
	"github.com/imgtool/imgtool/run/internal/api"
	"github.com/imgtool/imgtool/run/internal/state"
	"github.com/imgtool/imgtool/shim/audit"
)

// removedPrefix starts the name of a folder that is being deleted. No run's name does.
const removedPrefix = ".removed-"

type run struct {
	api.Run
	folder state.Folder
	// unreadable is set if its record can't be read. That file is then never written.
	unreadable bool
	// unspooledEnd is the record of its end, if the log could not take that.
	unspooledEnd *audit.Record
}

// loadRuns reads every run's record, and finishes the deletions that a killed daemon began.
func loadRuns() (map[string]*run, error) {
	parent, err := state.Runs()
	if err != nil {
		return nil, err
	}
	entries, err := os.ReadDir(parent)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	runs := map[string]*run{}
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), removedPrefix) {
			go func() { _ = userdirs.RemoveAll(filepath.Join(parent, entry.Name())) }()
		} else if r := loadRun(entry.Name()); r != nil {
			runs[r.Name] = r
		}
	}
	return runs, nil
}

func loadRun(name string) *run {
	folder, err := state.Run(name)
	if err != nil {
		return nil
	}
	r := &run{folder: folder}
	text, err := os.ReadFile(folder.Path(state.Record))
	if _, noVolumes := os.Stat(folder.Path(state.Volumes)); err != nil && noVolumes != nil {
		return nil
	}
	if err == nil {
		err = json.Unmarshal(text, &r.Run)
	}
	if err == nil && (r.Version < 1 || r.Version > api.RunVersion) {
		err = fmt.Errorf("it has version %d; upgrade imgtool", r.Version)
	}
	if err != nil {
		r.Run, r.unreadable = api.Run{}, true
		r.State, r.Problem = api.Exited, fmt.Sprintf("reading %s: %v", folder.Path(state.Record), err)
	}
	r.Name = name
	return r
}

func (r *run) save() error {
	if r.unreadable {
		return errors.New(r.Problem)
	}
	text, err := json.MarshalIndent(r.Run, "", "  ")
	if err != nil {
		return err
	}
	return atomicwriter.WriteFile(r.folder.Path(state.Record), append(text, '\n'), 0o600)
}
