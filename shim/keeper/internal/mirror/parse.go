package mirror

import (
	"bytes"
	"encoding/hex"
	"fmt"
	"strconv"
	"strings"
)

// Git's types of object.
const (
	blob   = "blob"
	tree   = "tree"
	commit = "commit"
	tag    = "tag"
)

// node is an object that a ref may name. A tag's parent is its target, and a tree is its own tree.
type node struct {
	kind, tree string
	parents    []string
}

// parseNode reads the headers that git follows, and is as lenient as git about the others.
func parseNode(id, kind string, content []byte) (*node, error) {
	n, sound := &node{kind: kind}, true
	header := func(name string) string {
		line, rest, _ := bytes.Cut(content, []byte("\n"))
		value, found := bytes.CutPrefix(line, []byte(name+" "))
		raw, err := hex.DecodeString(string(value))
		content, sound = rest, sound && found && err == nil && len(value) == len(id)
		return hex.EncodeToString(raw)
	}
	switch kind {
	case tree:
		n.tree = id
	case tag:
		n.parents = []string{header("object")}
	case commit:
		n.tree = header("tree")
		for bytes.HasPrefix(content, []byte("parent ")) {
			n.parents = append(n.parents, header("parent"))
		}
	}
	if !sound {
		return nil, fmt.Errorf("the %s %s is malformed", kind, id)
	}
	return n, nil
}

// The modes that git tells apart.
const (
	modeTree       = 0o040000
	modeFile       = 0o100644
	modeExecutable = 0o100755
	modeSymlink    = 0o120000
	modeSubmodule  = 0o160000
)

// entry is one name in a tree.
type entry struct {
	name, id string
	mode     int
}

func parseTree(id string, content []byte) ([]entry, error) {
	var entries []entry
	for size := len(id) / 2; len(content) > 0; {
		head, rest, _ := bytes.Cut(content, []byte{0})
		digits, name, _ := strings.Cut(string(head), " ")
		mode, err := strconv.ParseUint(digits, 8, 32)
		if err != nil || name == "" || len(rest) < size {
			return nil, fmt.Errorf("the tree %s is malformed", id)
		}
		entries = append(entries, entry{name, hex.EncodeToString(rest[:size]), canonical(mode)})
		content = rest[size:]
	}
	return entries, nil
}

// canonical returns the mode that git takes a stored one for.
func canonical(mode uint64) int {
	switch mode & 0o170000 {
	case modeTree:
		return modeTree
	case modeSymlink:
		return modeSymlink
	case 0o100000:
		if mode&0o100 != 0 {
			return modeExecutable
		}
		return modeFile
	}
	return modeSubmodule
}
