package kube

import (
	"cmp"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/imgtool/imgtool/images/engine"
)

// defaultShmSize is that of the other engines.
const defaultShmSize = 2 << 30

// files stands in for the mounts that imgtool makes for a launch. Each read-only file is copied into the
// run's ConfigMap, and each writable folder, which is scratch space, becomes an empty volume.
type files struct {
	texts map[string]string
	// targets has the place of the text with each number.
	targets []string
	scratch []string
}

func readFiles(mounts []engine.Mount) (files, error) {
	f := files{texts: map[string]string{}}
	for _, mount := range mounts {
		if !mount.ReadOnly {
			f.scratch = append(f.scratch, mount.Target)
			continue
		}
		err := filepath.WalkDir(mount.Source, func(name string, entry fs.DirEntry, err error) error {
			if err != nil || entry.IsDir() {
				return err
			}
			text, err := os.ReadFile(name)
			f.texts[textKey(len(f.targets))] = string(text)
			f.targets = append(f.targets, mount.Target+strings.TrimPrefix(name, mount.Source))
			return err
		})
		if err != nil {
			return f, err
		}
	}
	return f, nil
}

func textKey(number int) string { return "agent-" + strconv.Itoa(number) }

// volumes returns the agent's volumes and their mounts.
func (f files) volumes(configMap string, shmSize int64) (volumes, mounts []object) {
	shm := object{"medium": "Memory", "sizeLimit": strconv.FormatInt(cmp.Or(shmSize, defaultShmSize), 10)}
	volumes, mounts = []object{{"name": "shm", "emptyDir": shm}}, []object{{"name": "shm", "mountPath": "/dev/shm"}}
	for i, target := range f.scratch {
		name := "scratch-" + strconv.Itoa(i)
		volumes, mounts = append(volumes, object{"name": name, "emptyDir": object{}}), append(mounts, object{"name": name, "mountPath": target})
	}
	if len(f.targets) > 0 {
		volumes = append(volumes, object{"name": "files", "configMap": object{"name": configMap}})
	}
	for i, target := range f.targets {
		mounts = append(mounts, object{"name": "files", "subPath": textKey(i), "mountPath": target, "readOnly": true})
	}
	return volumes, mounts
}
