package tree

import (
	"archive/tar"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"
	"strings"
)

// listing is a layer's entries, and what they count towards the limits.
type listing struct {
	entries []*Entry
	usage   usage
}

// list reads a layer's archive to its end marker.
func list(archive *digester, keep func(string) bool, limits *budget) (*listing, error) {
	var (
		l      listing
		in     = tar.NewReader(archive)
		buffer = make([]byte, 32<<10)
		kept   int64
	)
	for {
		start := archive.size
		header, err := in.Next()
		if errors.Is(err, io.EOF) {
			return &l, nil
		} else if err != nil && !errors.Is(err, tar.ErrInsecurePath) {
			return nil, err
		}
		e, err := newEntry(header)
		if err != nil {
			return nil, err
		}
		// The size that a header states counts before the file is read, so a decompression bomb is
		// refused at once.
		cost := usage{1, min(max(header.Size, 0), maxUnpacked) + archive.size - start, int64(len(e.Name) + len(e.data))}
		var contents *strings.Builder
		if e.IsFile() && e.Size <= min(maxFile, maxKept-kept) && keep(e.Name) {
			contents = &strings.Builder{}
			kept += e.Size
			cost.listing += e.Size
		}
		if err := limits.spend(cost); err != nil {
			return nil, err
		}
		if err := e.readContents(in, buffer, contents); err != nil {
			return nil, err
		}
		l.entries = append(l.entries, e)
		l.usage = usage{l.usage.entries + 1, l.usage.unpacked + cost.unpacked, l.usage.listing + cost.listing}
	}
}

func (e *Entry) readContents(in io.Reader, buffer []byte, kept *strings.Builder) error {
	for left := e.Size; left > 0; {
		chunk := buffer[:min(left, int64(len(buffer)))]
		if _, err := io.ReadFull(in, chunk); err != nil {
			return err
		}
		if left == e.Size {
			e.Machine = elfMachine(chunk)
		}
		e.CRC = crc32.Update(e.CRC, crc32.IEEETable, chunk)
		if kept != nil {
			kept.Write(chunk)
			e.data = kept.String()
		}
		left -= int64(len(chunk))
	}
	return nil
}

func elfMachine(head []byte) uint16 {
	const dataOffset, bigEndian, machineOffset = 5, 2, 18
	switch {
	case len(head) < machineOffset+2 || string(head[:4]) != "\x7fELF":
		return 0
	case head[dataOffset] == bigEndian:
		return binary.BigEndian.Uint16(head[machineOffset:])
	}
	return binary.LittleEndian.Uint16(head[machineOffset:])
}
