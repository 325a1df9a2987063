package store

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"

	"github.com/containerd/containerd/v2/pkg/archive/compression"
	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/imgtool/imgtool/images/internal/tempfile"
)

const (
	maxArchiveEntries = 100_000
	// maxSpooled bounds what a compressed archive or layer may unpack to in a temporary file.
	maxSpooled = 64 << 30
)

// tarFile reads an archive's members in place, in any order.
type tarFile struct {
	file    *os.File
	members map[string]member
}

type member struct {
	offset, size int64
	// link names the member that this one stands for: docker save links a repeated layer.
	link string
}

// openTar lists an archive. One that is compressed, or comes through a pipe, is unpacked into a
// temporary file first.
func openTar(ctx context.Context, name string) (*tarFile, error) {
	file, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	if info, err := file.Stat(); err == nil && info.IsDir() {
		return nil, errors.Join(errors.New("it is a folder, not an archive; write oci:DIR"), file.Close())
	}
	head := make([]byte, 10)
	if _, err := file.ReadAt(head, 0); err != nil || compression.DetectCompression(head) != compression.Uncompressed {
		packed := file
		defer packed.Close()
		if file, _, err = spool(newMeter(ctx, nil, "").count(packed, v1.Hash{})); err != nil {
			return nil, describeArchive(err)
		}
	}
	return listTar(file)
}

// spool decompresses a stream into a temporary file that has no name, so nothing can be left
// behind.
func spool(stream io.Reader) (*os.File, int64, error) {
	plain, err := compression.DecompressStream(stream)
	if err != nil {
		return nil, 0, err
	}
	defer plain.Close()
	file, err := tempfile.Unlinked()
	if err != nil {
		return nil, 0, err
	}
	size, err := io.Copy(file, io.LimitReader(plain, maxSpooled+1))
	if size > maxSpooled {
		err = fmt.Errorf("it unpacks to more than the limit of %d GiB", maxSpooled>>30)
	}
	if err != nil {
		return nil, 0, errors.Join(err, file.Close())
	}
	return file, size, nil
}

// listTar indexes an archive's members, and takes ownership of the file.
func listTar(file *os.File) (*tarFile, error) {
	archive := &tarFile{file: file, members: map[string]member{}}
	if err := archive.list(); err != nil {
		return nil, errors.Join(describeArchive(err), file.Close())
	}
	return archive, nil
}

func (t *tarFile) list() error {
	if _, err := t.file.Seek(0, io.SeekStart); err != nil {
		return err
	}
	reader := tar.NewReader(t.file)
	for range maxArchiveEntries {
		header, err := reader.Next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		entry, name := member{size: header.Size}, path.Join("/", header.Name)
		if entry.offset, err = t.file.Seek(0, io.SeekCurrent); err != nil {
			return err
		}
		switch header.Typeflag {
		case tar.TypeReg:
		case tar.TypeSymlink:
			entry.link = path.Join(path.Dir(name), header.Linkname)
		case tar.TypeLink:
			entry.link = path.Join("/", header.Linkname)
		default:
			continue
		}
		// Docker takes the last member of a name, and Podman the first.
		if _, repeated := t.members[name]; repeated && path.Dir(name) == "/" && path.Ext(name) == ".json" {
			return fmt.Errorf("it holds %q twice, and engines differ on which they take", header.Name)
		}
		if len(name)+len(entry.link) > 1024 {
			return errors.New("a member's name is past the limit of 1024 bytes")
		}
		t.members[name] = entry
	}
	return fmt.Errorf("it has more than the limit of %d members", maxArchiveEntries)
}

func describeArchive(err error) error {
	switch {
	case errors.Is(err, io.ErrUnexpectedEOF):
		return errors.New("the archive is cut short, or is no tar archive; save or copy it again")
	case errors.Is(err, tar.ErrHeader):
		return errors.New("the file is no tar archive, or is damaged; save or copy it again")
	}
	return err
}

func (t *tarFile) section(name string) (*io.SectionReader, error) {
	entry := member{link: path.Join("/", name)}
	for range 8 {
		var found bool
		entry, found = t.members[entry.link]
		if !found {
			break
		}
		if entry.link == "" {
			return io.NewSectionReader(t.file, entry.offset, entry.size), nil
		}
	}
	return nil, fmt.Errorf("the archive's %q: %w", name, fs.ErrNotExist)
}

func (t *tarFile) sizes() map[string]int64 {
	sizes := map[string]int64{}
	for name, m := range t.members {
		sizes[name] = m.size
	}
	return sizes
}

func (t *tarFile) has(name string) bool {
	_, err := t.section(name)
	return err == nil
}

func (t *tarFile) open(name string) (io.ReadCloser, error) {
	section, err := t.section(name)
	if err != nil {
		return nil, err
	}
	return io.NopCloser(section), nil
}
