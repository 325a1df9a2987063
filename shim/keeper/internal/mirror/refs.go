package mirror

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/imgtool/imgtool/shim/keeper/internal/pkt"
	"github.com/imgtool/imgtool/shim/keeper/internal/remote"
)

// maxRefList is about a million refs.
const maxRefList = 128 << 20

// Ref is a ref upstream. Its Target is its own name, unless protocol version 2 shows it to be
// symbolic.
type Ref struct{ ID, Target string }

// Refs asks upstream for the refs whose names start with one of the prefixes. It may return more.
func (m *Mirror) Refs(ctx context.Context, prefixes ...string) (map[string]Ref, error) {
	list, err := m.listRefs(ctx, prefixes)
	if err != nil {
		return nil, err
	}
	defer list.Close()
	refs := map[string]Ref{}
	return refs, pkt.NewReader(bufio.NewReader(io.LimitReader(list, maxRefList))).Lines(func(line string) error {
		line, _, _ = strings.Cut(line, "\x00")
		words := strings.Split(line, " ")
		if len(words) < 2 || words[0] == "ERR" {
			return fmt.Errorf("it answers %q", line)
		}
		ref := Ref{words[0], words[1]}
		for _, attribute := range words[2:] {
			if target, found := strings.CutPrefix(attribute, "symref-target:"); found {
				ref.Target = target
			}
		}
		refs[words[1]] = ref
		return nil
	})
}

func (m *Mirror) listRefs(ctx context.Context, prefixes []string) (io.ReadCloser, error) {
	offered, err := m.offered(ctx)
	if err != nil {
		return nil, err
	}
	if !slices.Contains(offered, version2) {
		return m.upstream.Advertise(ctx, remote.UploadPack, "")
	}
	format := "sha1"
	if slices.Contains(offered, "object-format=sha256") {
		format = "sha256"
	}
	query := command("ls-refs", format) + pkt.Line("symrefs")
	for _, prefix := range prefixes {
		query += pkt.Line("ref-prefix " + prefix)
	}
	return m.upstream.Call(ctx, remote.UploadPack, remote.Version2, strings.NewReader(query+pkt.Flush))
}

// command returns the start of a request in protocol version 2, up to its arguments.
func command(name, format string) string {
	start := pkt.Line("command=" + name)
	if format != "sha1" {
		start += pkt.Line("object-format=" + format)
	}
	return start + pkt.Delim
}

const version2 = "version 2"

// SpeaksVersion2 reports whether upstream serves fetches in protocol version 2.
func (m *Mirror) SpeaksVersion2(ctx context.Context) (bool, error) {
	offered, err := m.offered(ctx)
	return slices.Contains(offered, version2), err
}

// offered returns the capabilities of upstream's fetches, with version2 among them if it applies.
func (m *Mirror) offered(ctx context.Context) ([]string, error) {
	if known := m.capabilities.Load(); known != nil {
		return *known, nil
	}
	opening, err := m.upstream.Advertise(ctx, remote.UploadPack, remote.Version2)
	if err != nil {
		return nil, err
	}
	defer opening.Close()
	var offered []string
	err = pkt.NewReader(opening).Lines(func(line string) error {
		if _, list, found := strings.Cut(line, "\x00"); found {
			offered = strings.Fields(list)
			return io.EOF // The rest is refs.
		}
		if list, found := strings.CutPrefix(line, "fetch="); found {
			offered = append(offered, strings.Fields(list)...)
		} else if line == version2 || strings.HasPrefix(line, "agent=") || strings.HasPrefix(line, "object-format=") {
			offered = append(offered, line)
		}
		return nil
	})
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	if offered != nil {
		m.capabilities.Store(&offered)
	}
	return offered, nil
}
