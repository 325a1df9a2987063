package dashboard

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"strconv"

	"github.com/imgtool/imgtool/internal/history"
	"github.com/imgtool/imgtool/shim/audit"
)

const (
	pageSize = 100
	// listSize bounds each list whose length an agent chooses.
	listSize = 5
)

// filters are the timeline's. Each shows what any of its queries picks. They apply before paging, so
// that no number of model requests can bury a push.
var filters = map[string][]history.Query{
	"highlights": {
		{Kinds: []audit.Kind{audit.Launch, audit.End, audit.Exec, audit.Ask, audit.Answer, audit.Policy}},
		{Outcomes: []audit.Outcome{audit.Accepted, audit.Refused, audit.Failed, audit.Unknown}},
	},
	"git":     {{Kinds: []audit.Kind{audit.Fetch, audit.Push, audit.LFS, audit.Forge, audit.Denial}}},
	"hosts":   {{Kinds: []audit.Kind{audit.Connect, audit.Request, audit.Ask, audit.Answer}}},
	"refused": {{Outcomes: []audit.Outcome{audit.Refused}}},
	"all":     {{}},
}

// recordPage is a stretch of a timeline, the newest first.
type recordPage struct {
	Records []shortRecord `json:"records"`
	Older   bool          `json:"older"`
}

type shortRecord struct {
	audit.Record
	MoreRefs int `json:"more_refs,omitempty"`
}

func (s *Server) records(r *http.Request) (any, error) {
	queries, found := filters[r.FormValue("filter")]
	before, err := strconv.ParseUint(cmp.Or(r.FormValue("before"), "0"), 10, 64)
	if !found || err != nil {
		return nil, fmt.Errorf("%q names no filter, or no record's number", r.URL.RawQuery)
	}
	var all []audit.Record
	for _, q := range queries {
		q.Before, q.Limit = before, pageSize+1
		picked, err := s.daemon.Records(r.PathValue("name"), q)
		if err != nil {
			return nil, err
		}
		all = append(all, picked...)
	}
	slices.SortFunc(all, func(a, b audit.Record) int { return cmp.Compare(b.Seq, a.Seq) })
	all = slices.CompactFunc(all, func(a, b audit.Record) bool { return a.Seq == b.Seq })
	page := recordPage{Records: []shortRecord{}, Older: len(all) > pageSize}
	for _, record := range first(all, pageSize) {
		more := max(0, len(record.Refs)-listSize)
		record.Refs, record.Prev, record.Hash = first(record.Refs, listSize), "", ""
		page.Records = append(page.Records, shortRecord{record, more})
	}
	return page, nil
}

// shortSummary is a summary of a bounded size. Its lists start with the newest or the most frequent.
type shortSummary struct {
	Refs         list[history.Push]        `json:"refs"`
	PullRequests list[history.PullRequest] `json:"pull_requests"`
	Hosts        list[history.Host]        `json:"hosts"`
	Refusals     list[history.Refusal]     `json:"refusals"`
}

type list[T any] struct {
	Total int `json:"total"`
	First []T `json:"first"`
}

func (s *Server) summary(r *http.Request) (any, error) {
	sum, err := s.daemon.Summary(r.PathValue("name"))
	slices.Reverse(sum.Pushes)
	slices.Reverse(sum.PullRequests)
	seen := map[[2]string]bool{}
	refs := slices.DeleteFunc(sum.Pushes, func(p history.Push) bool {
		ref := [2]string{p.Repository, p.Ref}
		isOlder := seen[ref]
		seen[ref] = true
		return isOlder
	})
	return shortSummary{shorten(refs), shorten(sum.PullRequests), shorten(sum.Hosts), shorten(sum.Refusals)}, err
}

func shorten[T any](all []T) list[T] { return list[T]{len(all), first(all, listSize)} }

func first[T any](all []T, n int) []T { return all[:min(n, len(all))] }
