package mirror

import (
	"context"
	"fmt"
	"io"
	"strings"
)

// Outgoing returns the objects of the client's pack that tips reach. Upstream must have the rest,
// and checks that it does. check may refuse a name in a tree that is new.
func (q *Quarantine) Outgoing(ctx context.Context, tips []string, check func(name string) error) ([]string, error) {
	var objects []string
	taken := map[string]bool{}
	take := func(id string) bool {
		fresh := q.received[id] != "" && !taken[id]
		if fresh {
			taken[id], objects = true, append(objects, id)
		}
		return fresh
	}
	takeTree := func(id string) (subtrees []string, _ error) {
		if !take(id) {
			return nil, nil
		}
		entries, err := q.entries(ctx, id)
		for _, e := range entries {
			if err := check(e.name); err != nil {
				return nil, err
			}
			if e.mode == modeTree {
				subtrees = append(subtrees, e.id)
			} else if e.mode != modeSubmodule && q.received[e.id] == blob {
				take(e.id)
			}
		}
		return subtrees, err
	}
	err := q.eachNew(ctx, tips, func(id string) ([]string, error) {
		if q.received[id] == "" || q.received[id] == blob {
			take(id)
			return nil, nil
		}
		n, err := q.node(id)
		if err != nil {
			return nil, err
		}
		for _, parent := range n.parents {
			if kind := q.received[parent]; n.kind == commit && kind != "" && kind != commit {
				return nil, fmt.Errorf("the %s %s stands where a commit belongs", kind, parent)
			}
		}
		if n.kind != tree {
			take(id)
		}
		return n.parents, walk([]string{n.tree}, takeTree)
	})
	return objects, err
}

// Pack returns a pack of these objects. It reuses the client's deltas, and looks for no others.
func (q *Quarantine) Pack(ctx context.Context, objects []string, offsetDeltas bool) (io.ReadCloser, error) {
	args := []string{"pack-objects", "--stdout", "--quiet", "--window=0"}
	if offsetDeltas {
		args = append(args, "--delta-base-offset")
	}
	p := q.git(ctx, args...)
	if len(objects) > 0 {
		p.Stdin = strings.NewReader(strings.Join(objects, "\n") + "\n")
	}
	return p.output()
}
