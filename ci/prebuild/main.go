// Command prebuild writes the gate layers that an imgtool finds beside its executable.
//
//	go run ./ci/prebuild DIR ARCH...
package main

import (
	"context"
	"io"
	"log"
	"os"
	"path/filepath"

	"github.com/moby/sys/atomicwriter"

	"github.com/imgtool/imgtool/layers"
)

func main() {
	log.SetFlags(0)
	if len(os.Args) < 3 {
		log.Fatal("usage, from the checkout's root: prebuild DIR ARCH...")
	}
	for _, arch := range os.Args[2:] {
		if err := prebuild(os.Args[1], arch); err != nil {
			log.Fatalf("building the %s gate: %v", arch, err)
		}
	}
}

func prebuild(dir, arch string) error {
	layer, err := layers.BuildGate(context.Background(), ".", arch)
	if err != nil {
		return err
	}
	stream, err := layer.Compressed()
	if err != nil {
		return err
	}
	defer stream.Close()
	blob, err := io.ReadAll(stream)
	if err != nil {
		return err
	}
	return atomicwriter.WriteFile(filepath.Join(dir, "imgtool-gate-linux-"+arch+".tar.gz"), blob, 0o644)
}
