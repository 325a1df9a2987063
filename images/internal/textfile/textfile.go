// Package textfile reads the small text files that describe a build, however an editor saved them.
package textfile

import (
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/opencontainers/go-digest"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const maxSize = 1 << 20

var lineEnds = strings.NewReplacer("\r\n", "\n", "\r", "\n")

// File is a file that has been read.
type File struct {
	Path string
	// Text is UTF-8 with no byte order mark, and its lines end in LF.
	Text string
	// Digest is that of the file's own bytes.
	Digest string
}

// Read reads a file of at most 1 MiB.
func Read(path string) (File, error) {
	file, err := os.Open(path)
	if err != nil {
		return File{}, err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, maxSize+1))
	if err != nil {
		return File{}, err
	}
	if len(data) > maxSize {
		return File{}, fmt.Errorf("%s: larger than the limit of 1 MiB", path)
	}
	text, _, err := transform.String(unicode.BOMOverride(transform.Nop), string(data))
	if err != nil || strings.ContainsRune(text, 0) {
		return File{}, fmt.Errorf("%s: this is not text; save it as UTF-8", path)
	}
	return File{path, lineEnds.Replace(text), digest.FromBytes(data).String()}, nil
}
