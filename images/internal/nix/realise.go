package nix

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"github.com/imgtool/imgtool/images/internal/spec"
)

// buildable is one element of what nix build --json prints.
type buildable struct {
	DrvPath string            `json:"drvPath"`
	Outputs map[string]string `json:"outputs"`
	Path    string            `json:"path"`
}

// UnmarshalJSON also takes the bare string that later versions of Nix print for a store path.
func (b *buildable) UnmarshalJSON(data []byte) error {
	if json.Unmarshal(data, &b.Path) == nil {
		return nil
	}
	type plain buildable
	return json.Unmarshal(data, (*plain)(b))
}

// realise builds or fetches installables, and returns their outputs in the same order. The links
// that start with link keep the garbage collector away.
func (c command) realise(ctx context.Context, installables []string, link string) ([]string, error) {
	var built, asked []buildable
	if err := c.decode(ctx, &built, c.buildArgs(installables, "--out-link", link)...); err != nil {
		return nil, err
	}
	// Nix 2.8 lists what it has built in an order of its own. A dry run keeps the user's.
	if len(installables) > 1 {
		if err := c.plan(ctx, &asked, installables...); err != nil {
			return nil, err
		}
		rank := func(b buildable) int {
			return slices.IndexFunc(asked, func(a buildable) bool { return a.DrvPath == b.DrvPath && a.Path == b.Path })
		}
		slices.SortStableFunc(built, func(a, b buildable) int { return rank(a) - rank(b) })
	}
	var roots []string
	for _, b := range built {
		for _, root := range append(slices.Sorted(maps.Values(b.Outputs)), b.Path) {
			if root != "" && !slices.Contains(roots, root) {
				roots = append(roots, root)
			}
		}
	}
	return roots, nil
}

// plan evaluates installables and builds nothing.
func (c command) plan(ctx context.Context, into *[]buildable, installables ...string) error {
	c.progress = io.Discard
	return c.decode(ctx, into, c.buildArgs(installables, "--no-link", "--dry-run")...)
}

func (c command) buildArgs(installables []string, options ...string) []string {
	// The system is set only when needed, since a daemon warns an ordinary user about this setting.
	if runtime.GOOS != "linux" || c.system != architectures[runtime.GOARCH].system {
		options = append(options, "--option", "system", c.system)
	}
	return slices.Concat([]string{"build", "--json"}, options, []string{"--"}, installables)
}

// explain finds the entry that made a stage's realising fail, and gives the remedy.
func (c command) explain(ctx context.Context, stage spec.Stage, failure error) error {
	reason, refused := errors.AsType[nixError](failure)
	if !refused {
		return stage.Errorf("nix", "%w", failure)
	}
	mentions := func(text string) bool { return strings.Contains(string(reason), text) }
	if mentions("build-users-group") || mentions("Permission denied") || mentions("daemon-socket") {
		return stage.Errorf("nix", "%w; finish setting Nix up for this user, until nix build works without imgtool", failure)
	}
	for i, entry := range stage.Nix {
		key := "nix." + strconv.Itoa(i)
		if IsStorePath(entry) {
			if mentions(entry) {
				return stage.Errorf(key, "%w; bring the path into the store with nix copy, or name the installable that builds it", failure)
			}
		} else if err := c.plan(ctx, new([]buildable), entry); err != nil {
			return stage.Errorf(key, "%q does not evaluate. %w; write FLAKE#PACKAGE, such as nixpkgs#git or .#tool, or a store path, and try it with nix build", entry, err)
		}
	}
	return stage.Errorf("nix", "a package for %s could not be built or fetched. %w; mend that until nix build gets through, and run the command again", c.system, failure)
}

// closure returns the roots and all that they refer to, in order of path.
func (c command) closure(ctx context.Context, roots []string) ([]Path, error) {
	var answer pathInfo
	list := func(format ...string) error {
		return c.decode(ctx, &answer, slices.Concat([]string{"path-info", "--json"}, format, []string{"--recursive", "--"}, roots)...)
	}
	// Nix 2.33 and later want the format named. Earlier ones and forks don't know the flag.
	err := list("--json-format", "1")
	if reason, refused := errors.AsType[nixError](err); refused && strings.Contains(string(reason), "'--json-format'") {
		err = list()
	}
	if err != nil {
		return nil, fmt.Errorf("listing the closure: %w", err)
	}
	for _, p := range answer {
		if !IsStorePath(p.Path) || p.NarHash == "" {
			return nil, fmt.Errorf("listing the closure: Nix has no contents for %q; run the command again", p.Path)
		}
	}
	return slices.SortedFunc(slices.Values(answer), func(a, b Path) int { return cmp.Compare(a.Path, b.Path) }), nil
}

// pathInfo is a list until Nix 2.18, and since then an object with the paths as its keys.
type pathInfo []Path

func (info *pathInfo) UnmarshalJSON(data []byte) error {
	var byPath map[string]Path
	if json.Unmarshal(data, &byPath) != nil {
		return json.Unmarshal(data, (*[]Path)(info))
	}
	for name, p := range byPath {
		p.Path = name
		*info = append(*info, p)
	}
	return nil
}
