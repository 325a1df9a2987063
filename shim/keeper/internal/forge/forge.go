// Package forge serves deny-gate pr and deny-gate issue. It builds each call to a forge's API from
// the table in dialects.go and a few checked fields, so an agent chooses no method, path or host.
package forge

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/imgtool/imgtool/internal/giturl"
	"github.com/imgtool/imgtool/shim/audit"
	"github.com/imgtool/imgtool/shim/internal/toolgap"
	"github.com/imgtool/imgtool/shim/keeper/internal/forge/message"
	"github.com/imgtool/imgtool/shim/keeper/internal/journal"
	"github.com/imgtool/imgtool/shim/keeper/internal/mirror"
	"github.com/imgtool/imgtool/shim/keeper/internal/remote"
	"github.com/imgtool/imgtool/shim/oneline"
	"github.com/imgtool/imgtool/shim/policy"
	"github.com/imgtool/imgtool/shim/policyfile"
)

const (
	// maxRequest leaves room for a body in which every byte is escaped.
	maxRequest  = 8 * message.MaxBody
	timeout     = 2 * time.Minute
	maxCommands = 4
)

// The IDs of the rules that refuse a command.
const (
	ruleUnlisted = "forge-unlisted"
	ruleBranch   = "forge-branch"
	ruleCommand  = "forge-command"
)

// refusal is a command that a rule denies.
type refusal struct{ rule, reason string }

func (r *refusal) Error() string { return "denied [rule " + r.rule + "]: " + r.reason }

func refuse(rule, format string, args ...any) error {
	return &refusal{rule, fmt.Sprintf(format, args...)}
}

// Repository is a repository of the policy that has a forge.
type Repository struct {
	entry    policyfile.Repository
	upstream *remote.Remote
	mirror   *mirror.Mirror
	policy   policy.Policy
	dialect  *dialect
	// slots bounds the memory that the forge's answers take. Further commands wait.
	slots chan struct{}
}

// New returns nil for an entry with no forge.
func New(entry policyfile.Repository, upstream *remote.Remote, m *mirror.Mirror, rules policy.Policy) *Repository {
	if dialects[entry.Forge] == nil || upstream.Credential == nil {
		return nil
	}
	return &Repository{entry, upstream, m, rules, dialects[entry.Forge], make(chan struct{}, maxCommands)}
}

// Server answers the requests below message.Path.
type Server struct {
	Journal *journal.Journal
	// Find returns the repository that a URL names, or nil.
	Find func(url string) *Repository
}

// command is one request while it is served.
type command struct {
	*Server
	*Repository
	message.Request
	ctx context.Context
	// name is the command's, such as pr/view.
	name string
	// base is the repository's URL in the API, and owner its user or group.
	base, owner string

	// branches are all of upstream's, once they have been listed.
	branches map[string]mirror.Ref

	calls, read int
	incomplete  string
}

var commands = map[string]func(*command) (*message.Answer, error){
	"pr/create": (*command).create, "pr/edit": (*command).edit, "pr/comment": (*command).comment,
	"pr/view": (*command).view, "pr/checks": (*command).checks, "issue/view": (*command).viewIssue,
}

func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	c := &command{Server: s, name: strings.TrimPrefix(r.URL.Path, message.Path)}
	decoder := json.NewDecoder(http.MaxBytesReader(w, r.Body, maxRequest))
	decoder.DisallowUnknownFields()
	if commands[c.name] == nil || r.Method != http.MethodPost || decoder.Decode(&c.Request) != nil {
		http.Error(w, "deny-gate: this keeper knows no such command or field", http.StatusBadRequest)
		return
	}
	c.Repository = s.Find(c.Remote)
	if c.Repository == nil {
		c.refuseUnlisted(w)
		return
	}
	answer, err := c.run(r.Context())
	if err == nil {
		answer.Incomplete = c.incomplete
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(answer)
		return
	}
	record, status := c.record(audit.Failed, err.Error()), http.StatusBadGateway
	if refused, ok := errors.AsType[*refusal](err); ok {
		record.Outcome, record.Rule, record.Detail = audit.Refused, refused.rule, refused.reason
		status = http.StatusForbidden
	}
	s.Journal.Note(record)
	http.Error(w, c.upstream.ErrorText(err), status)
}

func (c *command) refuseUnlisted(w http.ResponseWriter) {
	const reason = "set forge in its entry under repositories in the policy"
	name := fmt.Sprintf("%.500s", toolgap.Redact([]string{c.Remote})[0])
	c.Journal.Note(audit.Record{Kind: audit.Forge, Outcome: audit.Refused, Target: name,
		Argv: strings.Split(c.name, "/"), Rule: ruleUnlisted, Detail: reason})
	err := refuse(ruleUnlisted, "the keeper knows no forge for %s; the operator must %s", name, reason)
	http.Error(w, "deny-gate: "+oneline.Text(err.Error()), http.StatusForbidden)
}

func (c *command) run(ctx context.Context) (answer *message.Answer, err error) {
	ctx, cancel := context.WithTimeoutCause(ctx, timeout, fmt.Errorf("no answer within %v", timeout))
	defer cancel()
	select {
	case c.slots <- struct{}{}:
		defer func() { <-c.slots }()
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	c.ctx = ctx
	if c.base, c.owner, err = c.dialect.locate(c.entry); err != nil {
		return nil, err
	}
	if err := c.preferPushed(); err != nil {
		return nil, err
	}
	return commands[c.name](c)
}

// locate returns a repository's URL in the API, and its owner. Both come from the policy alone.
func (d *dialect) locate(entry policyfile.Repository) (base, owner string, err error) {
	repository, err := giturl.Parse(entry.URL)
	api, apiErr := giturl.Parse(entry.API)
	name := giturl.Stem(repository.Path)
	parts := strings.Split(name, "/")
	if err != nil || apiErr != nil || len(parts) < 3 {
		return "", "", errors.New("a forge needs an api, and a repository's URL with OWNER/NAME")
	}
	owner = parts[len(parts)-2]
	id := url.PathEscape(owner) + "/" + url.PathEscape(parts[len(parts)-1])
	if d.nested {
		// A site that is served below a path has that before its API and its repositories alike.
		site := strings.TrimSuffix(api.Path, "/api/v4")
		id = url.PathEscape(strings.TrimPrefix(strings.TrimPrefix(name, site+"/"), "/"))
	}
	return entry.API + d.root + id, owner, nil
}

func (c *command) record(outcome audit.Outcome, detail string) audit.Record {
	return audit.Record{Kind: audit.Forge, Outcome: outcome, Target: c.entry.URL,
		Argv: strings.Split(c.name, "/"), Detail: detail}
}
