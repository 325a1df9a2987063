package effect

import (
	"context"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/imgtool/imgtool/shim/gitshim/internal/cmdline"
	"github.com/imgtool/imgtool/shim/policy"
)

// minPruneAge is the shortest expiry that doesn't count as pruning at once.
const minPruneAge = 24 * time.Hour

func (r *reader) pruning(verb string, p cmdline.Parsed) risk {
	switch {
	case p.On("dry-run"):
		return risk{}
	case verb == "prune":
		return r.expiring(dateOf(p, "expire", "now"))
	case verb == "reflog expire":
		return r.expiringBy(p, expiry{"expire", "reflogexpire"}, expiry{"expire-unreachable", "reflogexpireunreachable"})
	case verb == "repack":
		return r.repack(p)
	case p.On("task") && !slices.ContainsFunc(p.Options, func(o cmdline.Option) bool { return strings.EqualFold(o.Value, "gc") }):
		return risk{}
	}
	return r.expiringBy(p, expiry{"prune", "pruneexpire"},
		expiry{key: "reflogexpire"}, expiry{key: "reflogexpireunreachable"})
}

// expiry is a date that an option gives, or else the settings gc.KEY and gc.PATTERN.KEY.
type expiry struct{ option, key string }

func (r *reader) expiringBy(p cmdline.Parsed, expiries ...expiry) risk {
	return risk{policy.PruneNow, func(ctx context.Context) (bool, error) {
		if err := r.loadConfig(ctx); err != nil {
			return false, err
		}
		var dates []string
		for _, e := range expiries {
			if o, _ := p.Last(e.option); o.Negated || o.HasValue {
				dates = append(dates, dateOf(p, e.option, ""))
			} else {
				dates = append(dates, r.configuredDates(e.key)...)
			}
		}
		return r.anyImmediate(ctx, dates)
	}}
}

func (r *reader) configuredDates(key string) []string {
	var dates []string
	for _, s := range r.config {
		if strings.HasPrefix(s.Key, "gc.") && strings.HasSuffix(s.Key, "."+key) {
			date, _ := r.config.Get(s.Key) // a later setting overrides this one
			r.note(s.Key, date)
			dates = append(dates, date)
		}
	}
	return dates
}

// dateOf returns the date that an option gives.
func dateOf(p cmdline.Parsed, name, otherwise string) string {
	switch o, given := p.Last(name); {
	case !given:
		return otherwise
	case o.Negated:
		return "never"
	default:
		return o.Value
	}
}

func (r *reader) expiring(date string) risk {
	if date == "never" {
		return risk{}
	}
	return risk{policy.PruneNow, func(ctx context.Context) (bool, error) { return r.isImmediate(ctx, date) }}
}

func (r *reader) anyImmediate(ctx context.Context, dates []string) (bool, error) {
	for _, date := range dates {
		if immediate, err := r.isImmediate(ctx, date); immediate || err != nil {
			return immediate, err
		}
	}
	return false, nil
}

// isImmediate reports whether an expiry date, as git parses it, is within minPruneAge. One that git
// can't parse counts as now, as it does for repack.
func (r *reader) isImmediate(ctx context.Context, date string) (bool, error) {
	r.note("expiry", date)
	out, _ := r.git.Output(ctx, "-c", "deny-gate.date="+date, "config", "--type=expiry-date", "--get", "deny-gate.date")
	cutoff, err := strconv.ParseInt(strings.TrimSpace(out), 10, 64)
	return err != nil || cutoff > time.Now().Add(-minPruneAge).Unix(), ctx.Err()
}

// repack returns the risk of git repack. It is routine, but with -a -d it at once drops what is
// packed and unreachable.
func (r *reader) repack(p cmdline.Parsed) risk {
	if !p.On("d") || p.On("keep-unreachable") {
		return risk{}
	}
	var damage risk
	switch {
	case p.On("cruft"):
		damage = r.expiring(dateOf(p, "cruft-expiration", "never"))
	case p.On("A", "unpack-unreachable"):
		damage = r.expiring(dateOf(p, "unpack-unreachable", "never"))
	case p.On("a"):
		damage = r.expiring("now")
	}
	if damage.rule == "" {
		return damage
	}
	return risk{damage.rule, func(ctx context.Context) (bool, error) {
		if immediate, err := damage.confirm(ctx); !immediate || err != nil {
			return false, err
		}
		return r.hasUnreachablePackedObject(ctx)
	}}
}

func (r *reader) hasUnreachablePackedObject(ctx context.Context) (bool, error) {
	out, err := r.git.Output(ctx, "fsck", "--unreachable", "--connectivity-only", "--no-progress")
	for line := range strings.Lines(out) {
		id := strings.TrimSpace(line[strings.LastIndexByte(line, ' ')+1:])
		if len(id) < 40 {
			continue
		}
		if _, notLoose := os.Stat(r.repo.Objects + "/" + id[:2] + "/" + id[2:]); notLoose != nil {
			r.note("unreachable packed object", id)
			return true, nil
		}
	}
	return false, err
}
