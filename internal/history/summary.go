package history

import (
	"cmp"
	"maps"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/imgtool/imgtool/shim/audit"
)

// maxDistinct bounds a summary's hosts and its refusals, of which an agent can cause any number.
const maxDistinct = 1000

// others stands for the hosts or refusals past maxDistinct.
const others = "(others)"

// Summary says what one run did. Its texts may be an agent's.
type Summary struct {
	Run      string    `json:"run"`
	First    time.Time `json:"first,omitzero"`
	Last     time.Time `json:"last,omitzero"`
	Records  int       `json:"records"`
	Launches int       `json:"launches"`
	// ExitCode is the last launch's, once that has ended with one.
	ExitCode *int `json:"exit_code,omitempty"`
	// Pushes and PullRequests are complete, oldest first. Hosts and Refusals start with the most
	// frequent.
	Pushes       []Push        `json:"pushes"`
	PullRequests []PullRequest `json:"pull_requests"`
	Hosts        []Host        `json:"hosts"`
	Refusals     []Refusal     `json:"refusals"`
}

// Push is one ref of a push that upstream accepted. The commit of a deleted ref is all zeros.
type Push struct {
	Repository string    `json:"repository"`
	Ref        string    `json:"ref"`
	Commit     string    `json:"commit"`
	Time       time.Time `json:"time"`
}

// PullRequest is one that the run opened. Earlier releases recorded no URL.
type PullRequest struct {
	Repository string    `json:"repository"`
	URL        string    `json:"url,omitempty"`
	Time       time.Time `json:"time"`
}

// Host counts the allowed connections and service requests to one HOST:PORT.
type Host struct {
	Host  string `json:"host"`
	Count int    `json:"count"`
}

// Refusal counts the refusals of one thing. The target of a denial is its command line.
type Refusal struct {
	Kind   audit.Kind `json:"kind"`
	Target string     `json:"target"`
	Rule   string     `json:"rule,omitempty"`
	Count  int        `json:"count"`
}

// Tally adds up one run's records. Its zero value is ready.
type Tally struct {
	sum      Summary
	hosts    map[string]int
	refusals map[Refusal]int
}

// Add counts the run's next record.
func (t *Tally) Add(r audit.Record) {
	s, at := &t.sum, timeOf(r)
	if s.Records == 0 {
		s.Run, s.First, s.Last = r.Run, at, at
		t.hosts, t.refusals = map[string]int{}, map[Refusal]int{}
	}
	s.Records++
	if at.Before(s.First) {
		s.First = at
	} else if at.After(s.Last) {
		s.Last = at
	}
	switch {
	// The owner's no to a request is no further attempt by the agent.
	case r.Outcome == audit.Refused && r.Kind != audit.Answer:
		count(t.refusals, Refusal{Kind: r.Kind, Target: subject(r), Rule: r.Rule}, Refusal{Target: others})
	case r.Kind == audit.Launch && r.Outcome == audit.Allowed:
		s.Launches, s.ExitCode = s.Launches+1, nil
	case r.Kind == audit.End:
		s.ExitCode = r.ExitCode
	case r.Kind == audit.Push && r.Outcome == audit.Accepted:
		for _, ref := range r.Refs {
			s.Pushes = append(s.Pushes, Push{r.Target, ref.Name, ref.New, at})
		}
	case r.Kind == audit.Forge && r.Outcome == audit.Accepted && slices.Equal(r.Argv, []string{"pr", "create"}):
		s.PullRequests = append(s.PullRequests, PullRequest{r.Target, r.Detail, at})
	case r.Kind == audit.Connect && r.Outcome == audit.Allowed:
		count(t.hosts, r.Target, others)
	case r.Kind == audit.Request && r.Outcome == audit.Allowed:
		count(t.hosts, hostOf(r.Target), others)
	}
}

// Summary returns the sum so far. Its lists are never nil, so that JSON has them as lists.
func (t *Tally) Summary() Summary {
	s := t.sum
	s.Pushes, s.PullRequests = append([]Push{}, s.Pushes...), append([]PullRequest{}, s.PullRequests...)
	s.Hosts, s.Refusals = []Host{}, []Refusal{}
	for _, host := range slices.Sorted(maps.Keys(t.hosts)) {
		s.Hosts = append(s.Hosts, Host{host, t.hosts[host]})
	}
	slices.SortStableFunc(s.Hosts, func(a, b Host) int { return b.Count - a.Count })
	for refusal, n := range t.refusals {
		refusal.Count = n
		s.Refusals = append(s.Refusals, refusal)
	}
	slices.SortFunc(s.Refusals, func(a, b Refusal) int {
		return cmp.Or(b.Count-a.Count, cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Target, b.Target), cmp.Compare(a.Rule, b.Rule))
	})
	return s
}

func count[K comparable](counts map[K]int, key, overflow K) {
	if counts[key] == 0 && len(counts) >= maxDistinct {
		key = overflow
	}
	counts[key]++
}

// subject names what a refused record was about.
func subject(r audit.Record) string {
	words := append([]string{r.Target}, r.Argv...)
	for _, ref := range r.Refs {
		words = append(words, ref.Name)
	}
	return cmp.Or(strings.TrimSpace(strings.Join(words, " ")), r.Detail)
}

// hostOf returns the HOST:PORT of a request's target, which is a method and a URL.
func hostOf(target string) string {
	_, address, _ := strings.Cut(target, " ")
	scheme, rest, _ := strings.Cut(address, "://")
	host, _, _ := strings.Cut(rest, "/")
	switch {
	case (&url.URL{Host: host}).Port() != "":
		return host
	case scheme == "http":
		return host + ":80"
	}
	return host + ":443"
}
