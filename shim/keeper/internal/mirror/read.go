package mirror

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
)

// maxObject bounds a commit, tag or tree, which is read into memory.
const maxObject = 16 << 20

var errMissing = errors.New("the push's objects are incomplete; " +
	"if the clone is shallow, run git fetch --unshallow")

func (q *Quarantine) startCatFile(ctx context.Context) (err error) {
	p := q.git(ctx, "cat-file", "--batch")
	if q.requests, err = p.StdinPipe(); err != nil {
		return err
	}
	answers, err := p.output()
	q.answers, q.catFile = bufio.NewReader(answers), answers
	return err
}

// read returns an object's type and, unless it is a blob, its content. The error is errMissing if
// neither the push nor the mirror has it.
func (q *Quarantine) read(id string) (kind string, content []byte, err error) {
	// If git has gone, reading from it says so.
	_, _ = io.WriteString(q.requests, id+"\n")
	header, err := q.answers.ReadString('\n')
	if header == id+" missing\n" {
		return "", nil, errMissing
	}
	words := strings.Fields(header)
	if err != nil || len(words) != 3 || words[0] != id {
		return "", nil, fmt.Errorf("git cat-file can't read %s", id)
	}
	size, err := strconv.Atoi(words[2])
	if err != nil {
		return "", nil, err
	}
	if kind = words[1]; kind != blob && size <= maxObject {
		content = make([]byte, size+1)
		_, err = io.ReadFull(q.answers, content)
		return kind, content[:size], err
	}
	if _, err = q.answers.Discard(size + 1); err == nil && kind != blob {
		err = fmt.Errorf("the %s %s is past the limit of %d MiB", kind, id, maxObject>>20)
	}
	return kind, nil, err
}

// node returns an object as a part of history. The error is errMissing if it is not here.
func (q *Quarantine) node(id string) (*node, error) {
	if n := q.nodes[id]; n != nil {
		return n, nil
	}
	kind, content, err := q.read(id)
	if err != nil {
		return nil, err
	}
	q.nodes[id], err = parseNode(id, kind, content)
	return q.nodes[id], err
}

// root returns the tree of a commit, and fetches the commit with its trees if they are not here.
// The empty ID stands for no commit, and no tree.
func (q *Quarantine) root(ctx context.Context, id string) (string, error) {
	if id == "" {
		return "", nil
	}
	n, err := q.node(id)
	if err == nil && n.tree != "" && q.received[id] == "" {
		_, _, err = q.read(n.tree)
	}
	if errors.Is(err, errMissing) {
		if err = q.fetchTrees(ctx, id); err == nil {
			n, err = q.node(id)
		}
	}
	if err != nil {
		return "", err
	}
	return n.tree, nil
}

// entries returns a tree's entries, and fetches it if it is not here. The empty ID has none.
func (q *Quarantine) entries(ctx context.Context, id string) ([]entry, error) {
	if id == "" {
		return nil, nil
	}
	kind, content, err := q.read(id)
	if errors.Is(err, errMissing) {
		if err = q.fetchTrees(ctx, id); err == nil {
			kind, content, err = q.read(id)
		}
	}
	if err != nil {
		return nil, err
	}
	if kind != tree {
		return nil, fmt.Errorf("the %s %s stands where a tree belongs", kind, id)
	}
	return parseTree(id, content)
}
