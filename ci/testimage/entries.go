package testimage

import (
	"archive/tar"
	"strconv"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/layers"
)

var entryKinds = map[string]byte{
	"d": tar.TypeDir, "f": tar.TypeReg, "s": tar.TypeSymlink, "h": tar.TypeLink, "c": tar.TypeChar, "g": tar.TypeXGlobalHeader,
}

// Spelled parses a short notation into tar entries, and corrects nothing, so a test can write
// malformed ones. Entries are separated by " | ", and each reads:
//
//	KIND NAME [mode=0755] [uid=0] [gid=0] [x:ATTRIBUTE=VALUE] [ARGUMENT]
//
// KIND is d (folder), f (file), s (link), h (hard link), c (device 0/0) or g (global header). The
// ARGUMENT, the rest of the entry, is a file's contents or a link's target.
func Spelled(text string) []layers.Entry {
	var entries []layers.Entry
	for description := range strings.SplitSeq(text, " | ") {
		words := strings.Split(description, " ")
		entry := layers.Entry{Header: tar.Header{Typeflag: entryKinds[words[0]], Name: words[1], Mode: 0o755, PAXRecords: map[string]string{}}}
		words = words[2:]
		for len(words) > 0 && setOption(&entry.Header, words[0]) {
			words = words[1:]
		}
		if argument := strings.Join(words, " "); entry.Typeflag == tar.TypeReg {
			entry.Body = []byte(argument)
		} else {
			entry.Linkname = argument
		}
		entries = append(entries, entry)
	}
	return entries
}

func setOption(header *tar.Header, word string) bool {
	key, value, _ := strings.Cut(word, "=")
	number, _ := strconv.ParseInt(value, 0, 64)
	switch {
	case key == "mode":
		header.Mode = number
	case key == "uid":
		header.Uid = int(number)
	case key == "gid":
		header.Gid = int(number)
	case strings.HasPrefix(key, "x:"):
		header.PAXRecords["SCHILY.xattr."+key[2:]] = value
	default:
		return false
	}
	return true
}

// WithLayer returns the image with one more layer, of entries in Spelled's notation.
func WithLayer(t testing.TB, image v1.Image, text string) v1.Image {
	t.Helper()
	layer, err := layers.FromEntries(Spelled(text))
	require.NoError(t, err)
	image, err = layers.Append(image, layer, "more files")
	require.NoError(t, err)
	return image
}

// WithConfig returns the image with its config changed.
func WithConfig(t testing.TB, image v1.Image, change func(*v1.ConfigFile)) v1.Image {
	t.Helper()
	config, err := image.ConfigFile()
	require.NoError(t, err)
	config = config.DeepCopy()
	change(config)
	image, err = mutate.ConfigFile(image, config)
	require.NoError(t, err)
	return image
}

// Program returns an ELF header's first bytes for amd64 or arm64, followed by the text. The result
// can't run, but is enough for static checks.
func Program(architecture, text string) string {
	machine := map[string]string{"amd64": "\x3e\x00", "arm64": "\xb7\x00"}[architecture]
	return "\x7fELF\x02\x01\x01" + strings.Repeat("\x00", 9) + "\x02\x00" + machine + text
}
