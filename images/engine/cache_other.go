//go:build !linux

package engine

import (
	"os"

	"github.com/imgtool/imgtool/internal/cache"
)

func removeFolder(dir string) error { return os.RemoveAll(dir) }

func folderSize(dir string) int64 {
	size, _ := cache.Size(dir)
	return size
}
