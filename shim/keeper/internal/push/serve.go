package push

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"

	"github.com/imgtool/imgtool/shim/audit"
	"github.com/imgtool/imgtool/shim/keeper/internal/pkt"
	"github.com/imgtool/imgtool/shim/keeper/internal/remote"
	"github.com/imgtool/imgtool/shim/keeper/internal/verdict"
	"github.com/imgtool/imgtool/shim/oneline"
)

// ServeHTTP answers a GET with upstream's refs, and takes a push in a POST.
func (g *Gate) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.Method == http.MethodGet {
		g.advertise(w, r)
		return
	}
	body := bufio.NewReaderSize(http.MaxBytesReader(w, r.Body, MaxRequest), 64<<10)
	commands, err := readRequest(body)
	if err != nil {
		err = fmt.Errorf("reading the push: %w", err)
		g.Journal.Note(audit.Record{Kind: audit.Push, Outcome: audit.Refused, Target: g.Upstream.URL, Detail: err.Error()})
		if len(commands.refs) < maxRefs || !commands.requests("report-status") {
			http.Error(w, g.Upstream.ErrorText(err), http.StatusBadRequest)
			return
		}
	}
	w.Header().Set("Content-Type", "application/x-"+remote.ReceivePack+"-result")
	if len(commands.refs) == 0 {
		// Git sends a push of nothing before a large one, to learn whether it needs a password.
		return
	}
	var sent result
	if err == nil {
		sent, err = g.push(commands, body)
		if _, large := errors.AsType[*http.MaxBytesError](err); large {
			err = fmt.Errorf("a push is limited to %d GiB", MaxRequest>>30)
		}
		g.record(commands.refs, sent, err)
	}
	// Git reads no answer until it has sent everything.
	_, _ = io.Copy(io.Discard, body)
	g.report(w, commands, sent, err)
}

func (g *Gate) advertise(w http.ResponseWriter, r *http.Request) {
	a, err := g.advertisement(r.Context())
	if err != nil {
		g.record(nil, result{}, err)
		http.Error(w, g.Upstream.ErrorText(err), http.StatusBadGateway)
		return
	}
	w.Header().Set("Content-Type", "application/x-"+remote.ReceivePack+"-advertisement")
	_, _ = io.WriteString(w, pkt.Line("# service="+remote.ReceivePack)+pkt.Flush+a.forClient())
}

// record logs a push's outcome. It leaves out the messages of upstream's hooks, which may quote a
// file.
func (g *Gate) record(refs []audit.Ref, sent result, err error) {
	record := audit.Record{Kind: audit.Push, Outcome: audit.Accepted, Target: g.Upstream.URL, Refs: refs}
	if refusal, ok := errors.AsType[*verdict.Refusal](err); ok {
		record.Outcome, record.Rule, record.Detail = audit.Refused, string(refusal.Rule.ID), refusal.Rule.Denies+": "+refusal.Target
	} else if err != nil {
		record.Outcome, record.Detail = audit.Failed, err.Error()
	}
	for _, ref := range refs {
		if failure := sent.failures[ref.Name]; failure != nil {
			if errors.Is(failure, errUnknown) {
				record.Outcome = audit.Unknown
			} else if record.Outcome != audit.Unknown {
				record.Outcome = audit.Failed
			}
			record.Detail = strings.TrimPrefix(record.Detail+"; "+ref.Name+": "+failure.Error(), "; ")
		}
	}
	if record.Outcome == audit.Accepted && sent.lost != nil {
		record.Detail = sent.lost.Error() + ", but shows the new values"
	}
	g.Journal.Note(record)
}

// report writes a push's status for the client. Every ref gets the whole reason, since some clients
// show only the first.
func (g *Gate) report(w http.ResponseWriter, r request, sent result, err error) {
	status, failure := pkt.Line("unpack ok"), ""
	for _, ref := range r.refs {
		reason := cmp.Or(err, sent.failures[ref.Name])
		if reason == nil {
			status += pkt.Line("ok " + ref.Name)
		} else {
			failure = fmt.Sprintf("%.2000s", g.Upstream.ErrorText(reason))
			status += pkt.Line("ng " + ref.Name + " " + failure)
		}
	}
	status += pkt.Flush
	if !r.requests("report-status") {
		status = ""
		if failure != "" {
			http.Error(w, failure, http.StatusForbidden)
			return
		}
	}
	if r.requests("side-band-64k") {
		var messages strings.Builder
		for line := range strings.Lines(g.Upstream.Secrets.Mask(sent.messages)) {
			messages.WriteString(oneline.Text(strings.TrimRight(line, " \r\n")) + "\n")
		}
		status = pkt.Band(2, messages.String()) + pkt.Band(1, status) + pkt.Flush
	}
	_, _ = io.WriteString(w, status)
}
