package effect

import "strings"

// refspec is a push refspec, split but not resolved: only git can say what it matches.
type refspec struct {
	src, dst         string
	forced, negative bool
}

func parseRefspec(text string) refspec {
	var spec refspec
	text, spec.forced = strings.CutPrefix(text, "+")
	if !spec.forced {
		text, spec.negative = strings.CutPrefix(text, "^")
	}
	spec.src = text
	if i := strings.LastIndexByte(text, ':'); i >= 0 {
		spec.src, spec.dst = text[:i], text[i+1:]
	}
	return spec
}

func (s refspec) deletes() bool { return s.dst != "" && (s.src == "" || isZeroID(s.src)) }

func (s refspec) isPattern() bool { return strings.Contains(s.src+s.dst, "*") }

// hasFullDestination reports whether the destination is one full ref name.
func (s refspec) hasFullDestination() bool {
	return strings.HasPrefix(s.dst, "refs/") && !s.isPattern()
}

// mayReach reports whether a configured refspec may be the one that sends something to ref.
func (s refspec) mayReach(ref string) bool {
	dst := s.dst
	if dst == "" {
		dst = s.src
	}
	if before, after, wild := strings.Cut(dst, "*"); wild {
		return strings.HasPrefix(ref, before) && strings.HasSuffix(ref, after)
	}
	return dst == "" || dst == "HEAD" || dst == "@" || strings.HasSuffix("/"+ref, "/"+dst)
}
