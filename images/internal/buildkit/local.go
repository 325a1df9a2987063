package buildkit

import (
	"path/filepath"

	"github.com/moby/buildkit/util/staticfs"
	"github.com/tonistiigi/fsutil"
	"github.com/tonistiigi/fsutil/types"
)

// Local returns a folder, or one file without the rest of its folder, as a source for BuildKit.
// Every entry belongs to root and has no extended attribute, so the result is the same on any
// machine. exclude holds the patterns of an ignore file.
func Local(path string, folder bool, exclude []string) (fsutil.FS, error) {
	root := path
	if !folder {
		root = filepath.Dir(path)
	}
	files, err := fsutil.NewFS(root)
	if err != nil {
		return nil, err
	}
	return fsutil.NewFilterFS(files, &fsutil.FilterOpt{ExcludePatterns: exclude, Map: func(name string, stat *types.Stat) fsutil.MapResult {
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

// Texts returns files that are in memory, by name, as a source for BuildKit.
func Texts(texts map[string]string) fsutil.FS {
	files := staticfs.NewFS()
	for name, text := range texts {
		files.Add(name, &types.Stat{}, []byte(text))
	}
	return files
}
