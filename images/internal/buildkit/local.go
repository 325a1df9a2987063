package buildkit

import (
	"path/filepath"

	"github.com/tonistiigi/fsutil"
	"github.com/tonistiigi/fsutil/types"
)

// Local returns a folder, or one file without the rest of its folder, as a source for BuildKit.
// Every entry belongs to root and has no extended attribute, so the result is the same on any
// machine.
func Local(path string, folder bool) (fsutil.FS, error) {
	root := path
	if !folder {
		root = filepath.Dir(path)
	}
	files, err := fsutil.NewFS(root)
	if err != nil {
		return nil, err
	}
	return fsutil.NewFilterFS(files, &fsutil.FilterOpt{Map: func(name string, stat *types.Stat) fsutil.MapResult {
		switch {
		case folder || name == filepath.Base(path):
			stat.Uid, stat.Gid, stat.Xattrs = 0, 0, nil
			return fsutil.MapResultKeep
		case stat.IsDir():
			return fsutil.MapResultSkipDir
		default:
			return fsutil.MapResultExclude
		}
	}})
}
