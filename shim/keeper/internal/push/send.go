package push

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/imgtool/imgtool/shim/audit"
	"github.com/imgtool/imgtool/shim/keeper/internal/excerpt"
	"github.com/imgtool/imgtool/shim/keeper/internal/mirror"
	"github.com/imgtool/imgtool/shim/keeper/internal/pkt"
	"github.com/imgtool/imgtool/shim/keeper/internal/remote"
)

const (
	// maxResponse bounds upstream's report with its hooks' messages.
	maxResponse = 16 << 20
	// secondLookTimeout bounds the look at upstream's refs after an answer was lost.
	secondLookTimeout = time.Minute
)

// result is what became of a push that went upstream.
type result struct {
	// failures holds an error for each ref that upstream is not known to have taken.
	failures map[string]error
	// lost says why upstream's report is incomplete, if it is.
	lost error
	// messages is what upstream's hooks have printed.
	messages string
}

var errUnknown = errors.New("it is unknown whether the push arrived")

// rejection is upstream's reason for not taking a ref.
type rejection string

func (r rejection) Error() string {
	if r == "missing necessary objects" {
		r += "; if the clone is shallow, run git fetch --unshallow"
	}
	return "upstream says: " + string(r)
}

// send logs an approved push and sends it upstream.
func (g *Gate) send(ctx context.Context, q *mirror.Quarantine, a *advertisement, refs []audit.Ref, objects []string) (result, error) {
	if err := g.Journal.Check(); err != nil {
		return result{}, err
	}
	record := audit.Record{Kind: audit.Push, Outcome: audit.Allowed, Target: g.Upstream.URL, Refs: refs}
	if err := g.Journal.Record(record); err != nil {
		return result{}, err
	}
	pack, err := q.Pack(ctx, objects, a.offers("ofs-delta"))
	if err != nil {
		return result{}, err
	}
	r := g.exchange(ctx, a, refs, len(refs) > 1, pack)
	g.sent.Add(1)
	if r.lost != nil {
		g.lookAgain(refs, r.failures)
	}
	if len(r.failures) == 0 {
		for _, ref := range refs {
			g.pushed.Store(ref.Name, ref.New)
		}
		q.Keep(ctx)
	}
	return r, nil
}

// exchange asks upstream to move each ref, if it still has its old value. It closes the pack.
func (g *Gate) exchange(ctx context.Context, a *advertisement, refs []audit.Ref, atomic bool, pack io.ReadCloser) result {
	defer pack.Close()
	wanted := []string{"report-status", "side-band-64k", "quiet"}
	if atomic {
		wanted = append(wanted, "atomic")
	}
	var commands bytes.Buffer
	capabilities := "\x00" + strings.Join(a.supported(wanted...), " ")
	for _, ref := range refs {
		// JGit would take a newline for a part of the ref's name.
		command := ref.Old + " " + ref.New + " " + ref.Name + capabilities
		fmt.Fprintf(&commands, "%04x%s", len(command)+4, command)
		capabilities = ""
	}
	commands.WriteString(pkt.Flush)
	response, err := g.Upstream.Call(ctx, remote.ReceivePack, "", io.MultiReader(&commands, pack))
	if err != nil {
		return readReport(strings.NewReader(""), false, refs, err)
	}
	defer response.Close()
	return readReport(io.LimitReader(response, maxResponse), a.offers("side-band-64k"), refs, nil)
}

// readReport reads upstream's answer. cause says why there is none, if that is known.
func readReport(answer io.Reader, banded bool, refs []audit.Ref, cause error) result {
	var messages excerpt.Buffer
	if banded {
		var report bytes.Buffer
		cause = pkt.Demux(bufio.NewReader(answer), &report, &messages)
		answer = &report
	}
	statuses := map[string]error{}
	err := pkt.NewReader(answer).Lines(func(line string) error {
		status, rest, _ := strings.Cut(line, " ")
		if name, reason, _ := strings.Cut(rest, " "); status == "ng" {
			statuses[name] = rejection(reason)
		} else if status == "ok" && statuses[rest] == nil {
			statuses[rest] = nil
		}
		return nil
	})
	r := result{failures: map[string]error{}, messages: messages.String()}
	for _, ref := range refs {
		failure, reported := statuses[ref.Name]
		if !reported {
			r.lost = fmt.Errorf("upstream did not confirm it (%w)", cmp.Or(cause, err, errors.New("no status")))
			failure = fmt.Errorf("%w: %w; fetch to see, or push again", errUnknown, r.lost)
		}
		if failure != nil {
			r.failures[ref.Name] = failure
		}
	}
	return r
}

// lookAgain clears the doubt about each ref that upstream now shows at its new value. The others
// stay in doubt, since upstream may still be at work on them.
func (g *Gate) lookAgain(refs []audit.Ref, failures map[string]error) {
	ctx, cancel := context.WithTimeout(g.Lifetime, secondLookTimeout)
	defer cancel()
	a, err := g.advertisement(ctx)
	for _, ref := range refs {
		if err == nil && errors.Is(failures[ref.Name], errUnknown) && a.refs[ref.Name] == ref.New {
			delete(failures, ref.Name)
		}
	}
}
