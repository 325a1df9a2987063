package receipt

import (
	"path"
	"slices"
	"strings"

	"github.com/imgtool/imgtool/shim/policy"
)

// This file reads the policy's patterns without package policy's decision. That decision is what
// is being proved: were it asked what to expect, a fault in it would waive its own proof.

func protected(p policy.Policy) []string {
	return append([]string{"refs/heads/main", "refs/heads/master"}, p.Git.Protected...)
}

func isRoot(folder string) bool { return path.Clean(folder) == "/" }

// refsOf returns refs that a pattern matches. They differ at both ends, so that one narrower
// pattern can't cover them all.
func refsOf(pattern string) []string {
	var refs []string
	for _, filler := range []string{"proof", "sample", "example-0"} {
		// Git takes no push to a ref that lies directly below refs/.
		if strings.Count(pattern, "/") < 2 {
			filler += "/" + filler
		}
		refs = append(refs, strings.Replace(pattern, "*", filler, 1))
	}
	return refs
}

// refInLanes returns a ref that takes an ordinary push, so that only the force or the deletion is
// left to deny. It returns "" under a policy that has none.
func refInLanes(p policy.Policy) string {
	for _, lane := range p.Git.Lanes {
		if ref := firstNotIn(protected(p), refsOf(lane)); ref != "" {
			return ref
		}
	}
	return ""
}

// refOutsideLanes returns a ref that only the lane rule denies, or the reason why there is none.
func refOutsideLanes(p policy.Policy) (ref, waived string) {
	patterns := slices.Concat(p.Git.Lanes, protected(p))
	if slices.Contains(patterns, "refs/*") {
		return "", "the policy leaves no ref outside its lanes and protected refs"
	}
	return firstNotIn(patterns, slices.Concat(refsOf("refs/heads/*"), refsOf("refs/tags/*"), refsOf("refs/*"))), ""
}

func firstNotIn(patterns, refs []string) string {
	for _, ref := range refs {
		if !slices.ContainsFunc(patterns, func(pattern string) bool { return matches(pattern, ref) }) {
			return ref
		}
	}
	return ""
}

func matches(pattern, ref string) bool {
	before, after, wild := strings.Cut(pattern, "*")
	if !wild {
		return pattern == ref
	}
	return len(ref) >= len(before)+len(after) && strings.HasPrefix(ref, before) && strings.HasSuffix(ref, after)
}
