package runc

import (
	"archive/tar"
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"syscall"

	"github.com/containerd/containerd/v2/pkg/archive"
	"golang.org/x/sys/unix"
)

// rootfs is the image's tree within an unpacked folder, and the container's within a bundle.
const rootfs = "rootfs"

// Room is what an image may still add. A sparse file counts in full.
type Room struct{ Bytes, Entries int64 }

// unpacking applies one layer to the tree in Dir.
type unpacking struct {
	Dir string
	Room
	// Last flushes the disk, so that a power cut can't leave half an image in the cache.
	Last bool
}

// Unpack applies layers to the empty folder dir, and takes them off room. write gives each one's
// tar stream.
func (h Helper) Unpack(ctx context.Context, dir string, layers int, room *Room, write func(int, io.Writer) error) error {
	for i := range layers {
		var err error
		u := unpacking{Dir: dir, Room: *room, Last: i == layers-1}
		if *room, err = h.unpackLayer(ctx, u, func(w io.Writer) error { return write(i, w) }); err != nil {
			return fmt.Errorf("unpacking layer %d: %w", i+1, err)
		}
	}
	return nil
}

func (h Helper) unpackLayer(ctx context.Context, u unpacking, write func(io.Writer) error) (Room, error) {
	cmd := Command()
	stream, err := cmd.StdinPipe()
	if err != nil {
		return Room{}, err
	}
	running, err := h.start(ctx, cmd, job{Unpack: &u})
	if err != nil {
		return Room{}, err
	}
	writeErr := write(stream)
	_ = stream.Close()
	answer, err := running.finish()
	// Each side fails when the other has, so the cause is the one that isn't about the pipe.
	if writeErr != nil && (err == nil || !errors.Is(writeErr, syscall.EPIPE)) {
		err = writeErr
	}
	return answer.Left, err
}

func (u *unpacking) apply(stream io.Reader) error {
	// The library keeps every path inside the tree; the chroot holds even if it didn't.
	if err := errors.Join(syscall.Chroot(u.Dir), os.Chdir("/")); err != nil {
		return fmt.Errorf("entering %s: %w", u.Dir, err)
	}
	if err := os.MkdirAll(rootfs, 0o755); err != nil {
		return err
	}
	stream = bufio.NewReaderSize(stream, 1<<16)
	if _, err := archive.Apply(context.Background(), "/"+rootfs, stream, archive.WithFilter(u.count)); err != nil {
		return err
	}
	// Padding follows the last entry, and the sender hashes it.
	if _, err := io.Copy(io.Discard, stream); err != nil || !u.Last {
		return err
	}
	dir, err := os.Open("/")
	if err != nil {
		return err
	}
	defer dir.Close()
	return unix.Syncfs(int(dir.Fd()))
}

func (u *unpacking) count(entry *tar.Header) (bool, error) {
	u.Bytes -= entry.Size
	if u.Entries--; u.Bytes < 0 || u.Entries < 0 {
		return false, fmt.Errorf("%q takes the image past the limit on unpacked bytes or entries; make the image smaller", entry.Name)
	}
	return true, nil
}
