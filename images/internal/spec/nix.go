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

// StandsAlone tells whether the image has no base.
func (s *Spec) StandsAlone() bool { return s.BaseAsWritten == noBase }

// UsesNix tells whether any stage has entries in nix.
func (s *Spec) UsesNix() bool {
	for _, stage := range s.Stages {
		if len(stage.Nix) > 0 {
			return true
		}
	}
	return false
}

// FitToBase takes the foundation's Debian steps out of an image that stands alone. It comes after
// the command line has had its say about the base.
func (s *Spec) FitToBase() error {
	if !s.StandsAlone() {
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

// nix checks the entries only for what Nix would misread. The rest is for Nix to judge.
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
