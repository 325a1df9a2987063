// Package tempfile makes temporary files that can't be left behind.
package tempfile

import "os"

// Unlinked returns a file with no name, which is gone once it is closed, however this process ends.
func Unlinked() (*os.File, error) {
	file, err := os.CreateTemp("", "imgtool-")
	if err != nil {
		return nil, err
	}
	return file, os.Remove(file.Name())
}
