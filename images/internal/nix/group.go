package nix

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"math/bits"
	"slices"
	"strings"
)

// layerBudget returns how many layers a closure may take in an image that has used some already.
// Docker stops near 125. The budget is a power of two, so that images with a few more or fewer
// steps still cut a closure in the same places.
func layerBudget(used int) int {
	const ceiling, most = 100, 64
	room := max((ceiling-used)*3/4, 1)
	return min(1<<(bits.Len(uint(room))-1), most)
}

// member is a store path with what decides its layer. Both depth and key follow from the path and
// what it refers to, never from the rest of the image, which is why related images agree on them.
type member struct {
	Path
	// depth is the length of the longest chain of references below the path.
	depth int
	// anchor is the largest path of its own closure, such as the interpreter of a library.
	anchor *member
	// key is the anchor's first word, the words of its own name, and the whole path. A version
	// comes late in a name, so an update stays near its place.
	key []string
}

type members []*member

// group shares a closure out among at most limit layers, those that others depend on first.
//
// It starts with one group and keeps splitting the largest. Where a group splits is decided by
// hashes of its members' keys, as in a trie, so a path that comes, goes or changes moves no other
// path: it costs its own layer, and at most the last few splits that the limit had room for.
func group(closure []Path, limit int) [][]Path {
	if len(closure) == 0 {
		return nil
	}
	groups := []members{sortedMembers(closure)}
	for len(groups) < min(limit, len(closure)) {
		largest := -1
		for i, g := range groups {
			if len(g) > 1 && (largest < 0 || g.size() > groups[largest].size()) {
				largest = i
			}
		}
		left, right := groups[largest].split()
		groups = slices.Replace(groups, largest, largest+1, left, right)
	}
	// Engines share a layer on disk only while all below it are equal, so what changes most goes on
	// top.
	slices.SortFunc(groups, func(a, b members) int {
		return cmp.Or(a.depth()-b.depth(), slices.Compare(a[0].key, b[0].key))
	})
	layers := make([][]Path, len(groups))
	for i, g := range groups {
		for _, m := range g {
			layers[i] = append(layers[i], m.Path)
		}
	}
	return layers
}

// sortedMembers returns a closure's members in the order of their keys.
func sortedMembers(closure []Path) members {
	byPath := map[string]*member{}
	var all members
	for _, p := range closure {
		byPath[p.Path] = &member{Path: p}
		all = append(all, byPath[p.Path])
	}
	for _, m := range all {
		m.measure(byPath)
	}
	slices.SortFunc(all, func(a, b *member) int { return slices.Compare(a.key, b.key) })
	return all
}

// measure sets a member's depth, anchor and key. The recursion ends because Nix allows no cycle but
// a path's reference to itself.
func (m *member) measure(byPath map[string]*member) {
	if m.anchor != nil {
		return
	}
	m.anchor = m
	for _, reference := range m.References {
		below := byPath[reference]
		if below == nil || below == m {
			continue
		}
		below.measure(byPath)
		m.depth = max(m.depth, below.depth+1)
		if cmp.Or(cmp.Compare(below.anchor.NarSize, m.anchor.NarSize), cmp.Compare(below.anchor.Path.Path, m.anchor.Path.Path)) > 0 {
			m.anchor = below.anchor
		}
	}
	family, _, _ := strings.Cut(Name(m.anchor.Path.Path), "-")
	m.key = slices.Concat([]string{family}, strings.Split(Name(m.Path.Path), "-"), []string{m.Path.Path})
}

// split divides two or more members by the first word in which their keys differ.
func (g members) split() (left, right members) {
	level := 0
	for g[0].key[level] == g[len(g)-1].key[level] {
		level++
	}
	sizes, total := map[string]int64{}, g.size()
	var differing uint64
	for _, m := range g {
		sizes[m.key[level]] += m.NarSize
		differing |= hashOf(m.key[level]) ^ hashOf(g[0].key[level])
	}
	first := func(word string) bool { return hashOf(word)>>max(bits.Len64(differing)-1, 0)&1 == 0 }
	for large, size := range sizes {
		// Going by hashes, it would take many splits to set a large package apart.
		if size > total/2 {
			first = func(word string) bool { return word == large }
		}
	}
	for _, m := range g {
		if first(m.key[level]) {
			left = append(left, m)
		} else {
			right = append(right, m)
		}
	}
	return left, right
}

func hashOf(word string) uint64 {
	sum := sha256.Sum256([]byte(word))
	return binary.BigEndian.Uint64(sum[:])
}

func (g members) size() (total int64) {
	for _, m := range g {
		total += m.NarSize
	}
	return total
}

func (g members) depth() (deepest int) {
	for _, m := range g {
		deepest = max(deepest, m.depth)
	}
	return deepest
}
