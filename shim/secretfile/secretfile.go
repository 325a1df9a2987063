// Package secretfile reads tokens, keys and certificates as editors and shells leave them. The
// keeper and imgtool run's search for copies both use it, so they agree on what the secret is.
package secretfile

import (
	"fmt"
	"io"
	"os"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const limit = 1 << 20

// Read returns a file's text without a byte-order mark, CRs at line ends, or space around it.
func Read(path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(file, unicode.BOMOverride(transform.Nop)), limit+1))
	if len(text) > limit {
		return "", fmt.Errorf("%s is larger than 1 MiB", path)
	}
	return Clean(string(text)), err
}

// Clean strips a variable's value as Read strips a file's text, since the value often comes from a
// file.
func Clean(text string) string {
	return strings.TrimSpace(strings.ReplaceAll(strings.TrimPrefix(text, "\ufeff"), "\r\n", "\n"))
}
