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

// Quota counts the bytes and entries left before unpacking stops. A sparse file counts in full.
type Quota struct{ Bytes, Entries int64 }

// unpackJob is the job of applying one layer to the tree in Dir.
type unpackJob struct {
	Dir string
	Quota
	// Last flushes the disk, so that a power cut can't leave half an image in the cache.
	Last bool
}

// Unpack applies layers to the empty folder dir, and subtracts them from quota. write gives each
// one's tar stream.
func (h Helper) Unpack(ctx context.Context, dir string, layers int, quota *Quota, write func(int, io.Writer) error) error {
	for i := range layers {
		var err error
		u := unpackJob{Dir: dir, Quota: *quota, Last: i == layers-1}
		if *quota, err = h.unpackLayer(ctx, u, func(w io.Writer) error { return write(i, w) }); err != nil {
			return fmt.Errorf("unpacking layer %d: %w", i+1, err)
		}
	}
	return nil
}

func (h Helper) unpackLayer(ctx context.Context, u unpackJob, write func(io.Writer) error) (Quota, error) {
	cmd := Command()
	stream, err := cmd.StdinPipe()
	if err != nil {
		return Quota{}, err
	}
	running, err := h.start(ctx, cmd, job{Unpack: &u})
	if err != nil {
		return Quota{}, err
	}
	writeErr := write(stream)
	_ = stream.Close()
	response, err := running.finish()
	// Each side fails when the other has, so the cause is the one that isn't about the pipe.
	if writeErr != nil && (err == nil || !errors.Is(writeErr, syscall.EPIPE)) {
		err = writeErr
	}
	return response.Remaining, err
}

func (u *unpackJob) apply(stream io.Reader) error {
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

func (u *unpackJob) count(entry *tar.Header) (bool, error) {
	u.Bytes -= entry.Size
	u.Entries--
	if u.Bytes < 0 || u.Entries < 0 {
		return false, fmt.Errorf("%q takes the image past the limit on unpacked bytes or entries; make the image smaller", entry.Name)
	}
	return true, nil
}
