package startup

import (
	"cmp"
	"maps"
	"slices"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"mvdan.cc/sh/v3/syntax"

	"github.com/imgtool/imgtool/layers/internal/script"
	"github.com/imgtool/imgtool/shim/gate"
)

// editable is the text of a script, which is a file or one of the config's arguments.
type editable struct {
	text, path string
	// argument counts from 1.
	argument int
}

// place is a word of a script, or else an argument of the config's entrypoint and command, counted from 1.
type place struct {
	in       *editable
	word     *syntax.Word
	argument int
}

func (e *editable) placeOf(w *syntax.Word) place {
	if e == nil || e.path == "" && e.argument == 0 {
		return place{}
	}
	return place{in: e, word: w}
}

// addRechecks fills in Args, Cmd and Rechecked.
func (f *findings) addRechecks(config v1.Config) {
	type edit struct {
		editable
		offset int
	}
	edits := map[edit]bool{}
	for p := range f.rechecks {
		if p.in != nil {
			edits[edit{*p.in, script.Offset(p.in.text, p.word)}] = true
		}
	}
	insert := func(text string, offset int) string {
		return text[:offset] + gate.Entrypoint + " " + gate.RecheckFlag + " " + text[offset:]
	}
	// Going backwards keeps the other offsets true.
	args, scripts := slices.Concat(config.Entrypoint, config.Cmd), map[string]string{}
	for _, e := range slices.SortedFunc(maps.Keys(edits), func(a, b edit) int { return b.offset - a.offset }) {
		if e.path != "" {
			scripts[e.path] = insert(cmp.Or(scripts[e.path], e.text), e.offset)
		} else {
			args[e.argument-1] = insert(args[e.argument-1], e.offset)
		}
	}
	own := len(config.Entrypoint)
	for i := len(args); i >= 0; i-- {
		if f.rechecks[place{argument: i + 1}] {
			if args = slices.Insert(args, i, gate.Entrypoint, gate.RecheckFlag); i <= own {
				own += 2
			}
		}
	}
	f.Args, f.Cmd, f.Rechecked = args[:own:own], args[own:], scripts
}
