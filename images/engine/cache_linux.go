package engine

import "github.com/imgtool/imgtool/images/engine/internal/runc"

// removeFolder and folderSize also reach the files of an ordinary user's subordinate IDs.
func removeFolder(dir string) error { return runc.HelperFor("").Remove(dir) }
func folderSize(dir string) int64   { return runc.HelperFor("").Size(dir) }
