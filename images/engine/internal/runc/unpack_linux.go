package runc

import (
	"archive/tar"
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"syscall"

	"github.com/containerd/containerd/v2/pkg/archive"
	"golang.org/x/sys/unix"
)

// rootfs is a layer's files within an unpacked folder, and the container's within a bundle.
const rootfs = "rootfs"

// maxStack bounds the folders of one overlay. The kernel takes 500, and looks in each for a file.
const maxStack = 128

// Quota counts the bytes and entries left before unpacking stops. A sparse file counts in full.
type Quota struct{ Bytes, Entries int64 }

// Less returns the difference of two quotas.
func (q Quota) Less(other Quota) Quota {
	return Quota{q.Bytes - other.Bytes, q.Entries - other.Entries}
}

// unpackJob is the job of applying one layer in Dir, over the folders in Below.
type unpackJob struct {
	Dir   string
	Below []string
	Quota
}

// MaxFolders returns how many unpacked folders in dir can make up one image. That is one, unless the
// file system is known to hold an overlay's changes.
func (h Helper) MaxFolders(dir string) int {
	var stat unix.Statfs_t
	_ = unix.Statfs(dir, &stat)
	switch kind := uint32(stat.Type); {
	case kind == unix.EXT4_SUPER_MAGIC, kind == unix.XFS_SUPER_MAGIC, kind == unix.BTRFS_SUPER_MAGIC,
		kind == unix.F2FS_SUPER_MAGIC, kind == unix.TMPFS_MAGIC && !h.rootless:
		return maxStack
	}
	return 1
}

// Unpack applies the tar stream that write gives to the folder dir, and returns what is left of the
// quota. dir gets only the differences from the folders below, which are given from the bottom up.
func (h Helper) Unpack(
	ctx context.Context, dir string, below []string, quota Quota, write func(io.Writer) error,
) (Quota, error) {
	cmd := Command()
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNS}
	stdin, stream, err := os.Pipe()
	if err != nil {
		return Quota{}, err
	}
	defer stream.Close()
	_, _ = unix.FcntlInt(stream.Fd(), unix.F_SETPIPE_SZ, 1<<20) // each side then waits less often
	cmd.Stdin = stdin
	running, err := h.start(ctx, cmd, job{Unpack: &unpackJob{dir, below, quota}})
	_ = stdin.Close()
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

func (u *unpackJob) apply(stream io.Reader, rootless bool) (err error) {
	if err := enter(u.Dir); err != nil {
		return err
	}
	if err := os.MkdirAll(rootfs, 0o755); err != nil {
		return err
	}
	if len(u.Below) > 0 {
		// Through an overlay the layer meets the same files as it would in a single folder.
		lower, err := openLower(u.Below)
		if err == nil {
			err = mountOverlay(lower, rootfs, rootless, ",volatile")
		}
		if err != nil {
			return fmt.Errorf("mounting an overlay: %w; %s", err, overlayRemedy)
		}
	}
	// The library keeps every path inside the tree; the chroot holds even if it didn't.
	if err := errors.Join(syscall.Chroot("."), os.Chdir("/")); err != nil {
		return fmt.Errorf("entering %s: %w", u.Dir, err)
	}
	stream = bufio.NewReaderSize(stream, 1<<16)
	if _, err := archive.Apply(context.Background(), "/"+rootfs, stream, archive.WithFilter(u.accept)); err != nil {
		return err
	}
	// Padding follows the last entry, and the sender hashes it.
	if _, err := io.Copy(io.Discard, stream); err != nil || len(u.Below) == 0 {
		return err
	}
	return errors.Join(unix.Unmount(rootfs, 0), os.RemoveAll(changesDir))
}

func (u *unpackJob) accept(entry *tar.Header) (bool, error) {
	u.Bytes -= entry.Size
	u.Entries--
	if u.Bytes < 0 || u.Entries < 0 {
		return false, fmt.Errorf("%q takes the image past the limit on unpacked bytes or entries; make the image smaller", entry.Name)
	}
	// An overlay takes the device 0/0 for a whiteout, and refuses to make one.
	if entry.Typeflag == tar.TypeChar && entry.Devmajor == 0 && entry.Devminor == 0 {
		entry.Name = path.Join(path.Dir(entry.Name), ".wh."+path.Base(entry.Name))
	}
	return true, nil
}
