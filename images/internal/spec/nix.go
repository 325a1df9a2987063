package spec

import (
	"fmt"
	"path/filepath"
	"strconv"
	"strings"
	"unicode"
)

// noBase is the base of an image that holds a Nix closure and no Debian.
const noBase = "scratch"

// IsBaseless tells whether the image has no base.
func (s *Spec) IsBaseless() bool { return s.BaseAsWritten == noBase }

// UsesNix tells whether any stage has entries in nix.
func (s *Spec) UsesNix() bool {
	for _, stage := range s.Stages {
		if len(stage.Nix) > 0 {
			return true
		}
	}
	return false
}

// AdaptToBase removes the common spec's Debian steps from an image with no base. Call it after
// --base has been applied.
func (s *Spec) AdaptToBase() error {
	if !s.IsBaseless() {
		return nil
	}
	top := s.Stages[len(s.Stages)-1]
	if !s.UsesNix() {
		return top.Errorf("base", "%s holds only what nix lists, and this spec lists nothing; add nix: [nixpkgs#git, nixpkgs#bashInteractive], or choose another base", noBase)
	}
	s.Stages[0].Packages, s.Stages[0].Run = nil, nil
	for _, stage := range s.Stages {
		if len(stage.Packages) == 0 {
			continue
		}
		problem := fmt.Sprintf("%s asks for Debian packages, and the base %s has no Debian", stage.Name, noBase)
		if stage.BuiltIn {
			return top.Errorf("extends", "%s; extend sandbox or nothing, and list the tools in nix", problem)
		}
		return stage.Errorf("packages", "%s; list them in nix, or choose another base", problem)
	}
	return nil
}

// nix adds the spec's nix entries to a stage. It refuses only what Nix would misread, and leaves
// the other checks to Nix.
func (src *source) nix(stage *Stage) error {
	stage.Dir = filepath.Dir(src.path)
	for i, entry := range src.Nix {
		key, entry := "nix."+strconv.Itoa(i), strings.TrimSpace(entry)
		switch {
		case entry == "" || strings.HasPrefix(entry, "-") || strings.ContainsFunc(entry, unicode.IsControl):
			return src.Errorf(key, "%q is not an installable; write FLAKE#PACKAGE, such as nixpkgs#git, or a store path", entry)
		case strings.HasPrefix(entry, "~/"):
			entry = src.local(entry)
		}
		stage.Nix = append(stage.Nix, entry)
	}
	return nil
}
