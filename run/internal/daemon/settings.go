package daemon

import (
	"errors"
	"fmt"
	"io/fs"

	"github.com/imgtool/imgtool/internal/userdirs"
	"github.com/imgtool/imgtool/shim/yamlfile"
)

// maxRuns reads the limit on active runs. The file is read each time, so an edit needs no restart.
func maxRuns() (limit int, file string, err error) {
	settings := struct {
		Version int `yaml:"version"`
		MaxRuns int `yaml:"max_runs"`
	}{Version: 1, MaxRuns: 64}
	if file, err = userdirs.Config("daemon.yaml"); err != nil {
		return 0, "", err
	}
	doc, err := yamlfile.Read(file)
	if err == nil {
		err = doc.Decode(&settings)
	}
	switch {
	case err != nil && !errors.Is(err, fs.ErrNotExist):
		return 0, file, err
	case settings.Version != 1:
		return 0, file, fmt.Errorf("%s has version %d, and this release reads version 1", file, settings.Version)
	case settings.MaxRuns < 0:
		return 0, file, fmt.Errorf("%s: max_runs can't be negative", file)
	}
	return settings.MaxRuns, file, nil
}
