package tree

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"time"
)

// ErrUnreadable is a file whose contents the tree won't give, though its source is in order.
var ErrUnreadable = errors.New("its contents can't be read")

// Contents returns a regular file's contents. If the Reader did not keep them, it reads the file's
// layer again.
func (t *Tree) Contents(ctx context.Context, f *File) (string, error) {
	if f.entry == nil || !f.entry.IsFile() {
		return "", fmt.Errorf("%w: it is not a regular file", ErrUnreadable)
	}
	if contents, ok := f.entry.Kept(); ok {
		return contents, nil
	}
	if contents, ok := t.reread.Load(f.entry); ok {
		return contents.(string), nil
	}
	if f.Size > maxFile {
		return "", fmt.Errorf("%w: it is larger than %d MiB", ErrUnreadable, maxFile>>20)
	}
	if t.rereads.Add(1) > maxRereads {
		return "", fmt.Errorf("%w: more than %d files needed their layer read again", ErrUnreadable, maxRereads)
	}
	var text string
	err := t.ReadFiles(ctx, []*File{f}, func(_ *File, contents []byte, _ time.Time) { text = string(contents) })
	if err == nil {
		t.reread.Store(f.entry, text)
	}
	return text, err
}

// ReadFiles passes each regular file's contents and time to use. It reads each of their layers
// once. What use got is sound only if there is no error.
func (t *Tree) ReadFiles(ctx context.Context, files []*File, use func(f *File, contents []byte, modified time.Time)) error {
	wanted, inLayer := map[*Entry][]*File{}, make([]bool, len(t.Layers))
	for _, f := range files {
		wanted[f.entry], inLayer[f.Layer-1] = append(wanted[f.entry], f), true
	}
	for i, layer := range t.Layers {
		if !inLayer[i] {
			continue
		}
		err := t.blobs[i].readArchive(ctx, func(archive *digester) error {
			in := tar.NewReader(archive)
			for _, e := range layer.Entries {
				header, err := in.Next()
				if err != nil && !errors.Is(err, tar.ErrInsecurePath) {
					return err
				} else if wanted[e] == nil {
					continue
				}
				contents := make([]byte, e.Size)
				if _, err := io.ReadFull(in, contents); err != nil {
					return err
				}
				for _, f := range wanted[e] {
					use(f, contents, header.ModTime)
				}
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}
