// Command prebuild writes the parts that an imgtool finds beside its executable.
//
//	go run ./ci/prebuild DIR gate-ARCH|buildkitd-ARCH...
package main

import (
	"context"
	"io"
	"log"
	"os"
	"path/filepath"
	"strings"

	"github.com/moby/sys/atomicwriter"

	"github.com/imgtool/imgtool/images"
	"github.com/imgtool/imgtool/layers"
)

func main() {
	log.SetFlags(0)
	if len(os.Args) < 3 {
		log.Fatal("usage, from the checkout's root: prebuild DIR gate-ARCH|buildkitd-ARCH...")
	}
	for _, part := range os.Args[2:] {
		name, arch, _ := strings.Cut(part, "-")
		if parts[name] == nil {
			log.Fatalf("unknown part %q", part)
		}
		if err := parts[name](os.Args[1], arch); err != nil {
			log.Fatalf("building %s: %v", part, err)
		}
	}
}

var parts = map[string]func(dir, arch string) error{"gate": writeGate, "buildkitd": writeBuildkitd}

func writeBuildkitd(dir, arch string) error {
	path, err := filepath.Abs(filepath.Join(dir, "buildkitd"))
	if err != nil {
		return err
	}
	return images.BuildDaemon(context.Background(), path, arch)
}

func writeGate(dir, arch string) error {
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
