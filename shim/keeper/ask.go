package keeper

import (
	"context"
	"fmt"
	"net/http"
	"time"

	"github.com/imgtool/imgtool/internal/named"
	"github.com/imgtool/imgtool/shim/audit"
	"github.com/imgtool/imgtool/shim/keeper/internal/outbound"
	"github.com/imgtool/imgtool/shim/keeper/internal/wire"
	"github.com/imgtool/imgtool/shim/oneline"
)

// maxAsks is how many requests may wait for the owner at one time.
const maxAsks = 16

// serveAsk answers deny-gate ask.
func (k *Keeper) serveAsk(w http.ResponseWriter, r *http.Request) {
	status, text := k.ask(r)
	http.Error(w, oneline.Text(text), status)
}

func (k *Keeper) ask(r *http.Request) (status int, text string) {
	query := r.URL.Query()
	target, err := parseTarget(query.Get("target"))
	if err != nil {
		return http.StatusBadRequest, err.Error()
	}
	timeout, err := time.ParseDuration(query.Get("timeout"))
	if err != nil || timeout < 0 || timeout > wire.MaxAskTimeout {
		return http.StatusBadRequest, "--timeout must be from 0s to 1h"
	}
	if status, text := k.access.Load().answer(target); status != 0 {
		return status, text
	}
	select {
	case k.askSlots <- struct{}{}:
		defer func() { <-k.askSlots }()
	default:
		return http.StatusTooManyRequests, fmt.Sprintf("%d requests are waiting already; ask again when one has ended", maxAsks)
	}
	err = k.journal.Record(audit.Record{Kind: audit.Ask, Inside: true, Target: target.String(), Detail: query.Get("why")})
	switch {
	case err != nil:
		return http.StatusServiceUnavailable, err.Error()
	case !k.isNamed:
		return http.StatusForbidden, fmt.Sprintf("%s is not allowed, and nobody can answer in a run without --name; "+
			"ask the user to add it to egress.allow in the policy", target)
	}
	ctx, cancel := context.WithTimeout(r.Context(), timeout)
	defer cancel()
	a := k.access.Await(ctx, func(a *access) bool {
		status, text = a.answer(target)
		return status != 0
	})
	if status == 0 {
		return http.StatusForbidden, fmt.Sprintf("no answer in %v, so %s stays closed; "+
			"the request stays open, so go on without it or ask again later", timeout, target)
	}
	// The agent's next step may be to look the name up.
	k.awaitEntrypoint(a)
	return status, text
}

// answer returns what deny-gate ask says of a target, or the status 0 while that is undecided.
func (a *access) answer(t outbound.Target) (status int, text string) {
	switch {
	case a.rules.Lists(t):
		return http.StatusOK, t.String() + " is allowed"
	case a.readable[t]:
		return http.StatusOK, t.String() + " is allowed for downloads and fetches, since it is a repository's forge"
	case a.rules.Denies(t):
		return http.StatusForbidden, "the owner has denied " + t.String() + "; go on without it"
	case a.rules.Approvable != nil && !a.rules.Approvable(t):
		return http.StatusForbidden, fmt.Sprint(t, " ", named.ErrForge)
	}
	return 0, ""
}
