package mirror

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// These bound one comparison, since a few small trees can stand for endless paths.
const (
	maxEntries = 5_000_000
	maxPath    = 4096
)

// CheckChanges returns the first error that check gives for a path which a new commit changes. The
// path of a symbolic link or a submodule ends in a slash.
func (q *Quarantine) CheckChanges(ctx context.Context, tips []string, check func(path string) error) error {
	return q.eachNew(ctx, tips, func(id string) ([]string, error) {
		// That upstream has a commit does not make it old: a hidden ref may hold it.
		if q.received[id] == "" {
			if old, err := q.isOld(ctx, id); old || err != nil {
				return nil, err
			}
		}
		if _, err := q.root(ctx, id); err != nil {
			return nil, err
		}
		n := q.nodes[id]
		if n.kind == tag {
			return n.parents, nil
		}
		return n.parents, q.checkCommit(ctx, id, n.parents, check)
	})
}

// checkCommit lets a refused path differ from a parent only as a merge would make it: by taking
// another parent's version, where this one has left the path alone since the two parted.
func (q *Quarantine) checkCommit(ctx context.Context, id string, parents []string, check func(string) error) (err error) {
	parents = orNone(parents)
	refused := make([]map[string]error, len(parents))
	for i, parent := range parents {
		if refused[i], err = q.compare(ctx, parent, id, check); err != nil {
			return err
		}
	}
	for i, parent := range parents {
		left := maps.Clone(refused[i])
		for j, other := range parents {
			if i == j || len(left) == 0 {
				continue
			}
			own, err := q.sinceParting(ctx, parent, other, check)
			if err != nil {
				return err
			}
			maps.DeleteFunc(left, func(path string, _ error) bool {
				return refused[j][path] == nil && own[path] == nil
			})
		}
		if len(left) > 0 {
			return left[slices.Min(slices.Collect(maps.Keys(left)))]
		}
	}
	return nil
}

// sinceParting returns the refused paths in which a commit differs from a merge base with another.
func (q *Quarantine) sinceParting(ctx context.Context, id, other string, check func(string) error) (map[string]error, error) {
	bases, err := q.mergeBases(ctx, id, other)
	if err != nil {
		return nil, err
	}
	all := map[string]error{}
	for _, base := range orNone(bases) {
		refused, err := q.compare(ctx, base, id, check)
		if err != nil {
			return nil, err
		}
		maps.Copy(all, refused)
	}
	return all, nil
}

// orNone makes an empty list of commits hold the empty ID, which has no files.
func orNone(commits []string) []string {
	if len(commits) == 0 {
		return []string{""}
	}
	return commits
}

// compare returns the error of each path that differs between two commits and that check refuses.
func (q *Quarantine) compare(ctx context.Context, from, to string, check func(string) error) (map[string]error, error) {
	before, err := q.root(ctx, from)
	if err != nil {
		return nil, err
	}
	after, err := q.root(ctx, to)
	if err != nil {
		return nil, err
	}
	c := comparison{quarantine: q, check: check, refused: map[string]error{}}
	return c.refused, c.trees(ctx, "", before, after)
}

type comparison struct {
	quarantine *Quarantine
	check      func(string) error
	refused    map[string]error
	entries    int
}

func (c *comparison) trees(ctx context.Context, folder, before, after string) error {
	if before == after {
		return nil
	}
	pairs := map[string][2]entry{}
	for side, id := range []string{before, after} {
		entries, err := c.quarantine.entries(ctx, id)
		if err != nil {
			return err
		}
		for i, e := range entries {
			pair := pairs[e.name]
			// Programs disagree on what such a tree holds.
			if pair[side].id != "" || side == 1 && i > 0 && entries[i-1].key() > e.key() {
				return fmt.Errorf("the tree %s is out of order, or has a name twice", id)
			}
			pair[side] = e
			pairs[e.name] = pair
		}
	}
	if c.entries += len(pairs); c.entries > maxEntries || len(folder) > maxPath {
		return fmt.Errorf("a commit is limited to %d paths of %d bytes", maxEntries, maxPath)
	}
	for name, pair := range pairs {
		if pair[0] == pair[1] {
			continue
		}
		if name == "." || name == ".." || strings.Contains(name, "/") {
			return fmt.Errorf("%q in %q is not a file's name", name, folder)
		}
		var subtrees [2]string
		for side, e := range pair {
			if e.mode == modeTree {
				subtrees[side] = e.id
			} else if e.id != "" {
				c.note(folder, e)
			}
		}
		if err := c.trees(ctx, folder+name+"/", subtrees[0], subtrees[1]); err != nil {
			return err
		}
	}
	return nil
}

func (c *comparison) note(folder string, e entry) {
	path := folder + e.name
	if e.mode == modeSymlink || e.mode == modeSubmodule {
		path += "/"
	}
	if err := c.check(path); err != nil {
		c.refused[strings.TrimSuffix(path, "/")] = err
	}
}

// key returns what git sorts a tree's entries by.
func (e entry) key() string {
	if e.mode == modeTree {
		return e.name + "/"
	}
	return e.name
}
