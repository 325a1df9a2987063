package mirror

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/imgtool/imgtool/shim/keeper/internal/pkt"
	"github.com/imgtool/imgtool/shim/keeper/internal/remote"
)

// The keeper writes its own requests, since git fetch can neither say that it has a commit whose
// history it lacks, nor stop at one.

// query asks for what wants reach and haves don't.
type query struct {
	wants, haves []string
	// filter names objects to leave out, and shallow leaves out the parents of wants. An upstream
	// that can't do so sends more.
	filter  string
	shallow bool
}

// fetchCommits gets the history of wants, down to where it meets that of haves.
func (q *Quarantine) fetchCommits(ctx context.Context, wants, haves []string) error {
	wants = slices.DeleteFunc(wants, func(id string) bool { return slices.Contains(haves, id) })
	if len(wants) == 0 {
		return nil
	}
	return q.fetch(ctx, query{wants: wants, haves: haves, filter: "tree:0"})
}

// fetchTrees gets one object with the trees below it.
func (q *Quarantine) fetchTrees(ctx context.Context, id string) error {
	return q.fetch(ctx, query{wants: []string{id}, filter: "blob:none", shallow: true})
}

func (q *Quarantine) fetch(ctx context.Context, request query) error {
	err := q.mirror.fetch(ctx, request)
	if err != nil && len(q.refs) > 0 && !q.mirror.servesAnyObject(ctx) {
		tips := slices.Compact(slices.Sorted(maps.Values(q.refs)))
		err = q.mirror.fetch(ctx, query{wants: tips, haves: request.haves})
	}
	if err != nil {
		return fmt.Errorf("fetching from upstream to check the push: %w", err)
	}
	return nil
}

// servesAnyObject reports whether upstream is git with protocol version 2. Any other may serve only
// the tips of its refs.
func (m *Mirror) servesAnyObject(ctx context.Context) bool {
	offered, _ := m.offered(ctx)
	return slices.Contains(offered, version2) &&
		slices.ContainsFunc(offered, func(c string) bool { return strings.HasPrefix(c, "agent=git/") })
}

func (m *Mirror) fetch(ctx context.Context, request query) error {
	offered, err := m.offered(ctx)
	if err != nil {
		return err
	}
	protocol, body := request.encode(offered, m.format)
	response, err := m.upstream.Call(ctx, remote.UploadPack, protocol, strings.NewReader(body))
	if err != nil {
		return err
	}
	defer response.Close()
	err = m.git(ctx, "index-pack", "--stdin").feed(func(stdin io.Writer) error {
		return pkt.Demux(bufio.NewReader(response), stdin, io.Discard)
	})
	if err == nil {
		m.countPack(ctx)
	}
	return err
}

func (r query) encode(offered []string, format string) (protocol, body string) {
	var wants, haves strings.Builder
	for _, id := range r.wants[1:] {
		wants.WriteString(pkt.Line("want " + id))
	}
	if r.shallow && slices.Contains(offered, "shallow") {
		wants.WriteString(pkt.Line("deepen 1"))
	}
	if r.filter != "" && slices.Contains(offered, "filter") {
		wants.WriteString(pkt.Line("filter " + r.filter))
	}
	for _, id := range r.haves {
		haves.WriteString(pkt.Line("have " + id))
	}
	haves.WriteString(pkt.Line("done"))
	if slices.Contains(offered, version2) {
		return remote.Version2, command("fetch", format) + pkt.Line("ofs-delta") + pkt.Line("no-progress") +
			pkt.Line("want "+r.wants[0]) + wants.String() + haves.String() + pkt.Flush
	}
	used := slices.DeleteFunc([]string{
		"multi_ack_detailed", "side-band-64k", "ofs-delta", "no-progress", "shallow", "filter",
		"object-format=" + format,
	}, func(capability string) bool { return !slices.Contains(offered, capability) })
	first := pkt.Line("want " + r.wants[0] + " " + strings.Join(used, " "))
	return "", first + wants.String() + pkt.Flush + haves.String()
}
