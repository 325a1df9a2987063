package nix

import (
	"debug/elf"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/google/go-containerregistry/pkg/v1/mutate"

	"github.com/imgtool/imgtool/layers"
)

var architectures = map[string]struct {
	system  string
	machine elf.Machine
}{
	"amd64": {"x86_64-linux", elf.EM_X86_64},
	"arm64": {"aarch64-linux", elf.EM_AARCH64},
}

// bins returns the bin folders of the roots that have one.
func (j *job) bins(roots []string) ([]string, error) {
	var bins []string
	for _, root := range roots {
		bin := path.Join(root, "bin")
		if f := j.files.Resolve(bin).File; f == nil || !f.Mode.IsDir() || slices.Contains(bins, bin) {
			continue
		}
		if err := j.checkArchitecture(bin); err != nil {
			return nil, err
		}
		bins = append(bins, bin)
	}
	// Half of what Linux lets a variable hold, as a login shell may add the folders once more.
	const longest = 64 << 10
	if len(strings.Join(bins, ":")) > longest {
		return nil, fmt.Errorf("%d bin folders are too many for PATH; join the packages with buildEnv, and name that", len(bins))
	}
	return bins, nil
}

// checkArchitecture refuses a bin folder whose programs are all for another architecture. That
// happens with a store path or a full attribute name, which is the same on every platform. A folder
// with programs for several architectures is a cross tool's.
func (j *job) checkArchitecture(bin string) error {
	own, foreign := architectures[j.Platform.Architecture], ""
	for _, name := range j.files.Names(bin) {
		f := j.files.Resolve(path.Join(bin, name)).File
		for other, architecture := range architectures {
			switch {
			case f == nil || elf.Machine(f.Machine) != architecture.machine:
			case architecture == own:
				return nil
			default:
				foreign = other
			}
		}
	}
	if foreign == "" {
		return nil
	}
	return fmt.Errorf("%s has programs for %s and the image is for %s; name it as FLAKE#PACKAGE, so that Nix picks the one for %s", bin, foreign, j.Platform.Architecture, own.system)
}

// find returns the first of the roots' paths with this ending that leads to a file, or else the
// first in the rest of the closure.
func (j *job) find(ending string) string {
	candidates := slices.Clone(j.search)
	for _, p := range j.Paths {
		candidates = append(candidates, p.Path)
	}
	for _, candidate := range candidates {
		name := path.Join(candidate, ending)
		if f := j.files.Resolve(name).File; f != nil && f.Mode.IsRegular() {
			return name
		}
	}
	return ""
}

// loginScript is the script that restores PATH in a login shell. It sorts before the gate's, which
// then puts the gate in front.
const loginScript = "etc/profile.d/00-nix.sh"

// keepPathAtLogin undoes what a base's /etc/profile does to PATH.
func (j *job) keepPathAtLogin(addition *Addition) error {
	bins, err := j.bins(j.search)
	if err != nil {
		return err
	}
	script := "# Login shells reset PATH. Put the Nix packages back on it.\nexport PATH=\"" + strings.Join(bins, ":") + "${PATH:+:$PATH}\"\n"
	return j.addFiles(addition, "PATH for login shells", []layers.Entry{
		folder("etc", 0o755, 0), folder("etc/profile.d", 0o755, 0), file(loginScript, script),
	})
}

func (j *job) addFiles(addition *Addition, what string, entries []layers.Entry) error {
	var made mutate.Addendum
	var err error
	made.History.CreatedBy = "imgtool: " + what
	if made.Layer, err = layers.FromEntries(entries); err != nil {
		return err
	}
	img, err := j.cacheAsImage(made)
	addition.Layers = append(addition.Layers, img)
	return err
}
