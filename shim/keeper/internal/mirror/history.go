package mirror

import (
	"context"
	"errors"
	"slices"
	"strings"
)

const (
	// maxHaves is how many of a commit's ancestors a fetch names, so that upstream knows one.
	maxHaves = 1000
	// manyCommits is the size at which a push is suspected of repeating upstream's history, as a
	// client does that knows none of upstream's tips.
	manyCommits = 1024
)

// SetUpstream gives upstream's refs, and the values of those that the push moves. History is old if
// one of these values, a branch or a tag reaches it. Other refs don't count, since a stranger can
// fill a pull request's.
func (q *Quarantine) SetUpstream(refs map[string]string, moved []string) {
	likely, branches, tags := slices.Clone(moved), []string{}, []string{}
	for name, id := range refs {
		switch {
		case name == "refs/heads/main" || name == "refs/heads/master":
			likely = append(likely, id)
		case strings.HasPrefix(name, "refs/heads/"):
			branches = append(branches, id)
		case strings.HasPrefix(name, "refs/tags/"):
			tags = append(tags, id)
		}
	}
	q.refs, q.published = refs, [][]string{likely, branches, tags}
	q.old = make(map[string]bool, len(refs))
	for _, id := range slices.Concat(q.published...) {
		q.old[id] = true
	}
}

// walk visits each ID once, nearest first. visit returns the IDs that follow from one.
func walk(from []string, visit func(id string) ([]string, error)) error {
	seen := map[string]bool{}
	for queue := slices.Clone(from); len(queue) > 0; queue = queue[1:] {
		if id := queue[0]; !seen[id] {
			seen[id] = true
			next, err := visit(id)
			if err != nil {
				return err
			}
			queue = append(queue, next...)
		}
	}
	return nil
}

// ancestors walks the history that is here, past each commit for which follow is true. It returns
// the commits at which that history is cut off.
func (q *Quarantine) ancestors(from []string, follow func(id string) bool) (missing []string, _ error) {
	err := walk(from, func(id string) ([]string, error) {
		if !follow(id) {
			return nil, nil
		}
		n, err := q.node(id)
		if errors.Is(err, errMissing) {
			missing = append(missing, id)
			return nil, nil
		}
		if err != nil {
			return nil, err
		}
		return n.parents, nil
	})
	return missing, err
}

// fill fetches the missing commits and their history, but for what the known commits reach.
func (q *Quarantine) fill(ctx context.Context, missing, known []string) error {
	var haves []string
	_, err := q.ancestors(known, func(id string) bool {
		haves = append(haves, id)
		return len(haves) < maxHaves
	})
	if err != nil {
		return err
	}
	return q.fetchCommits(ctx, missing, haves)
}

// reaches reports whether target is in the history of from, and adds what it passes to passed. A
// yes rests on a chain of objects that it has read, never on upstream's or the client's word.
// Naming descendants of target as above makes for a smaller fetch, but a no may then be wrong.
func (q *Quarantine) reaches(ctx context.Context, from []string, target string, passed map[string]bool, above ...string) (bool, error) {
	search := func(id string) bool {
		passed[id] = true
		return !passed[target]
	}
	missing, err := q.ancestors(from, search)
	if err == nil && !passed[target] {
		if err = q.fill(ctx, missing, append([]string{target}, above...)); err == nil {
			_, err = q.ancestors(missing, search)
		}
	}
	return passed[target], err
}

// FastForwards reports whether the object from is in the history of the object to.
func (q *Quarantine) FastForwards(ctx context.Context, from, to string) (bool, error) {
	return q.reaches(ctx, []string{to}, from, map[string]bool{})
}

func (q *Quarantine) isOld(ctx context.Context, id string, above ...string) (bool, error) {
	for _, tips := range q.published {
		if found, err := q.reaches(ctx, tips, id, q.old, above...); found || err != nil {
			return found, err
		}
	}
	return false, nil
}

// eachNew calls inspect for tips and for the parents that it returns, and returns the first error
// that is about new history. Finding out what is old takes a fetch, so it may inspect that too.
func (q *Quarantine) eachNew(ctx context.Context, tips []string, inspect func(id string) ([]string, error)) error {
	count, limit := 0, manyCommits
	return walk(tips, func(id string) ([]string, error) {
		if q.old[id] {
			return nil, nil
		}
		parents, err := inspect(id)
		var old bool
		if err != nil {
			old, _ = q.isOld(ctx, id)
		} else if count++; count == limit {
			limit *= 2
			old, _ = q.isOld(ctx, id, tips...)
		}
		if old {
			return nil, nil
		}
		return parents, err
	})
}

// mergeBases returns the best common ancestors of two commits.
func (q *Quarantine) mergeBases(ctx context.Context, a, b string) ([]string, error) {
	for _, pair := range [][2]string{{a, b}, {b, a}} {
		missing, err := q.ancestors(pair[:1], func(string) bool { return true })
		if err == nil {
			err = q.fill(ctx, missing, pair[1:])
		}
		if err != nil {
			return nil, err
		}
	}
	var common, best []string
	ofB := map[string]bool{}
	_, errB := q.ancestors([]string{b}, func(id string) bool {
		ofB[id] = true
		return true
	})
	_, errA := q.ancestors([]string{a}, func(id string) bool {
		if ofB[id] {
			common = append(common, id)
		}
		return !ofB[id]
	})
	for i, id := range common {
		others := slices.Concat(common[:i], common[i+1:])
		older, err := q.reaches(ctx, others, id, map[string]bool{})
		if err != nil {
			return nil, err
		}
		if !older {
			best = append(best, id)
		}
	}
	return best, errors.Join(errA, errB)
}
