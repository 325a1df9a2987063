// Package dockerfile reads a Dockerfile and the options of docker build, and says what BuildKit's
// Dockerfile front end is to be asked.
package dockerfile

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/moby/buildkit/frontend/dockerfile/parser"

	"github.com/imgtool/imgtool/images/internal/ignore"
	"github.com/imgtool/imgtool/images/internal/textfile"
)

// Build is a Dockerfile with its context and its options.
type Build struct {
	textfile.File
	// Context is an absolute path, and empty where there are no files to copy.
	Context string
	Ignore  ignore.Patterns
	Target  string
	Args    map[string]string
}

var (
	fileName = regexp.MustCompile(`(?i)^(?:(.+)[._-])?(?:docker|container)file(?:[._-](.+))?$`)
	// Specs and archives may have any name.
	otherFile = regexp.MustCompile(`(?i)\.(ya?ml|json|tar|gz|tgz|dockerignore)$`)
	separator = regexp.MustCompile(`[^a-z0-9]+`)
)

// IsName tells whether a file's name is a Dockerfile's, such as Containerfile, app.Dockerfile or
// Dockerfile.dev.
func IsName(path string) bool {
	return fileName.MatchString(filepath.Base(path)) && !otherFile.MatchString(path)
}

// Read reads a Dockerfile and its ignore file. An empty context means the Dockerfile's folder.
func Read(path, context string) (*Build, error) {
	file, err := textfile.Read(path)
	if err != nil {
		return nil, err
	}
	if context == "" {
		context = filepath.Dir(path)
	}
	if info, err := os.Stat(context); err != nil || !info.IsDir() {
		return nil, fmt.Errorf("the context of %s, %s, is not a folder; name the folder that COPY reads from", path, context)
	}
	b := &Build{File: file, Args: map[string]string{}}
	if b.Context, err = filepath.Abs(context); err != nil {
		return nil, err
	}
	// Docker reads only the one, and Podman prefers the other.
	first, second := ".dockerignore", ".containerignore"
	if strings.Contains(strings.ToLower(filepath.Base(path)), "containerfile") {
		first, second = second, first
	}
	b.Ignore, err = ignore.First(path+first, path+second, filepath.Join(context, first), filepath.Join(context, second))
	return b, err
}

// Name returns the image's name: what the file's name has besides Dockerfile, or else the name of
// the folder that it is in.
func (b *Build) Name() string {
	name := filepath.Base(b.Path)
	if parts := fileName.FindStringSubmatch(name); parts != nil {
		name = parts[1] + "-" + parts[2]
	}
	if name == "-" {
		path, _ := filepath.Abs(b.Path) // Read has needed the working folder already
		name = filepath.Base(filepath.Dir(path))
	}
	return ImageName(name)
}

// ImageName turns a file's or folder's name into one that a registry accepts.
func ImageName(name string) string {
	if name = strings.Trim(separator.ReplaceAllString(strings.ToLower(name), "-"), "-"); name == "" {
		return "image"
	}
	return name
}

var stableSyntax = regexp.MustCompile(`^(docker\.io/)?docker/dockerfile(:(1[.0-9]*|latest))?$`)

// Options returns the front end's options for the file's name, its stage and its arguments.
func (b *Build) Options() map[string]string {
	options := map[string]string{"filename": filepath.Base(b.Path), "target": b.Target}
	for name, value := range b.Args {
		options["build-arg:"+name] = value
	}
	// BuildKit has the stable syntax built in, and need not pull it from a public registry.
	_, chosen := b.Args["BUILDKIT_SYNTAX"]
	if syntax, _, _, _ := parser.DetectSyntax([]byte(b.Text)); !chosen && stableSyntax.MatchString(syntax) {
		options["cmdline"] = syntax
	}
	return options
}

// Declares tells whether the file has an ARG of that name.
func (b *Build) Declares(name string) bool {
	parsed, err := parser.Parse(strings.NewReader(b.Text))
	if err != nil {
		return false // BuildKit reports that
	}
	for _, line := range parsed.AST.Children {
		for word := line.Next; word != nil && strings.EqualFold(line.Value, "arg"); word = word.Next {
			if declared, _, _ := strings.Cut(word.Value, "="); declared == name {
				return true
			}
		}
	}
	return false
}
