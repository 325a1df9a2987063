// Package spec reads image specs, and flattens what a spec extends into a list of stages.
package spec

import (
	"io/fs"

	"github.com/imgtool/imgtool/images/internal/dockerfile"
	"github.com/imgtool/imgtool/images/internal/ignore"
	"github.com/imgtool/imgtool/shim/policyfile"
)

// Version is the version of the spec format.
const Version = 1

// Spec is one image, with all that it extends.
type Spec struct {
	// Name is the spec's file name without its ending.
	Name string
	// Path is where the spec was read, and is empty for a built-in one.
	Path string
	// Digest is that of the spec's own file.
	Digest string
	// Base is the image to start from; empty means the default base.
	Base string
	// BaseAsWritten is Base before a relative path in it was resolved.
	BaseAsWritten string
	// Dockerfile is set if Base is one, whose image is then the base.
	Dockerfile *dockerfile.Build
	// Stages holds one stage for each spec file, parents first.
	Stages []Stage
	// Certificates are the extra CA certificates of all stages, each as PEM.
	Certificates [][]byte
	User         string
	// UserErrorf makes an error that names the file and the line where User was set.
	UserErrorf func(format string, args ...any) error
	Command    []string
	Labels     map[string]string
	// Policy has no repositories, and leaves the user to User.
	Policy policyfile.File
}

// Stage is what one spec file adds to the file tree, in the order of its fields.
type Stage struct {
	// Name is unique among an image's stages.
	Name string
	// BuiltIn is set for coreSpecs alone.
	BuiltIn  bool
	Env      map[string]string
	Packages []string
	// Nix lists installables, of which the relative ones start from Dir.
	Nix   []string
	Dir   string
	Files []File
	Run   []Step
	// Errorf makes an error that names the file and the line of a key, such as "run.0".
	Errorf func(key, format string, args ...any) error
}

// File is a file or folder that goes into the image.
type File struct {
	// From is an absolute path without links. Where it is empty, Content is the file.
	From   string
	Folder bool
	// Ignore is what a folder's copy leaves out.
	Ignore  ignore.Patterns
	Content []byte
	To      string
	// Mode is nil where a copied file keeps its own.
	Mode  *fs.FileMode
	Owner string
}

// Step is a shell command that runs in the image.
type Step struct {
	Command string
	User    string
	WorkDir string
	Caches  []string
	Secrets []Secret
}
