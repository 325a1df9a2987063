// Package devcontainer reads a devcontainer.json: the image that it names or builds, and the user,
// variables and workspace folder that it gives that image. Every other key gets a note.
package devcontainer

import (
	"cmp"
	"fmt"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/distribution/reference"

	"github.com/imgtool/imgtool/images/internal/dockerfile"
	"github.com/imgtool/imgtool/images/internal/textfile"
	"github.com/imgtool/imgtool/shim/policy"
)

const (
	folderName = ".devcontainer"
	// usualParent holds the workspace folder unless the file names another.
	usualParent = "/workspaces"
)

// Container is a devcontainer.json that has been read and found in order.
type Container struct {
	textfile.File
	// Name is the image's: the project's, followed by the configuration's if that has a folder of
	// its own.
	Name string
	// Build makes the image. For the key image it is one FROM line.
	Build *dockerfile.Build
	// Notes name what is not honoured, each with its line. They quote the file.
	Notes []string

	scope    scope
	title    string
	settings settings
}

// IsName tells whether a file's name is that of a dev container's configuration.
func IsName(path string) bool { return strings.HasSuffix(path, "devcontainer.json") }

// Read reads a devcontainer.json, and the Dockerfile that it names.
func Read(path string) (*Container, error) {
	file, err := textfile.Read(path)
	if err != nil {
		return nil, err
	}
	c, doc := &Container{File: file}, &document{File: file}
	if err := c.locate(); err != nil {
		return nil, err
	}
	root, err := doc.parse()
	if err != nil {
		return nil, err
	}
	keys := root.object()
	keys.take("$schema")
	c.readWorkspace(keys.take("workspaceFolder"))
	c.title = c.public(keys.take("name"))
	c.settings = takeSettings(&keys)
	c.readBuild(root, &keys)
	keys.noteUnhonoured()
	// On an empty image, so that mistakes and notes come before the build.
	c.settings.applyTo(&outcome{env: map[string]string{}}, c.scope)
	c.Notes = doc.notes
	return c, doc.err
}

// locate finds the project, which is the folder that holds .devcontainer or else the file itself.
func (c *Container) locate() (err error) {
	if c.scope.file, err = filepath.Abs(c.Path); err != nil {
		return err
	}
	folder, variant := filepath.Dir(c.scope.file), ""
	if filepath.Base(filepath.Dir(folder)) == folderName {
		folder, variant = filepath.Dir(folder), filepath.Base(folder)
	}
	if filepath.Base(folder) == folderName {
		folder = filepath.Dir(folder)
	}
	c.scope.project, c.Name = folder, dockerfile.ImageName(filepath.Base(folder)+"-"+variant)
	return nil
}

// public expands a value that goes into the image's config, without this machine's variables.
func (c *Container) public(m member) string {
	hidden := c.scope
	hidden.hideLocalEnv = true
	value := hidden.expand(m)
	if value.local != "" {
		m.note("this machine's %s stays out of the image", value.local)
	}
	return value.text
}

func (c *Container) readWorkspace(m member) {
	usual := path.Join(usualParent, filepath.Base(c.scope.project))
	folder := cmp.Or(c.scope.expand(m).text, usual)
	if !path.IsAbs(folder) || path.Clean(folder) == "/" {
		m.fail("%q is not an absolute path below /; write one such as /workspaces/app", folder)
	}
	if c.scope.workspace = path.Clean(folder); c.scope.workspace != usual {
		m.note("imgtool run --clone and --workspace put the project in another folder; to have it in this one, use -v FOLDER:%s", c.scope.workspace)
	}
}

// Workspace returns the workspace folder.
func (c *Container) Workspace() string { return c.scope.workspace }

// AllowWorkspace lets destructive git commands work in the workspace folder, and tells whether that
// changed the policy. imgtool run puts a project into the first workspace, so in the usual case that
// becomes the folder's parent.
func (c *Container) AllowWorkspace(p *policy.Policy) bool {
	switch folder := c.scope.workspace; {
	case p.InWorkspace(folder):
		return false
	case path.Dir(folder) == usualParent:
		p.Git.Workspaces = slices.Concat([]string{usualParent}, p.Git.Workspaces)
	default:
		p.Git.Project = folder
	}
	return true
}

func (c *Container) readBuild(root member, keys *object) {
	if compose := keys.take("dockerComposeFile"); compose.isSet() {
		compose.fail("imgtool doesn't use Compose; build the service's Dockerfile, or name its image with the key image")
		return
	}
	build := keys.take("build").object()
	defer func() { build.noteUnhonoured() }()
	// dockerFile and context are the older spellings.
	file := build.takeAny("dockerfile", "dockerFile")
	if !file.isSet() {
		file = keys.take("dockerFile")
	}
	image := keys.take("image")
	switch {
	case file.isSet():
		if image.isSet() {
			image.note("not honoured, since there is a Dockerfile")
		}
		context := build.take("context")
		if !context.isSet() {
			context = keys.take("context")
		}
		c.readDockerfile(file, context, &build)
	case image.isSet():
		c.readImage(image)
	default:
		root.fail(`this names no image; add "image": "REFERENCE" or "build": {"dockerfile": "Dockerfile"}`)
	}
}

func (c *Container) readImage(m member) {
	image := strings.TrimSpace(c.scope.expand(m).text)
	if _, err := reference.ParseNormalizedNamed(image); err != nil {
		m.fail("%q is no image's name (%v); write one such as registry.example.com/team/dev:1", image, err)
	}
	// On the key's own line, which BuildKit's errors then name.
	text := fmt.Sprintf("%sFROM %s\n", strings.Repeat("\n", strings.Count(c.Text[:m.offset], "\n")), image)
	c.Build = &dockerfile.Build{File: textfile.File{Path: c.Path, Text: text}, Args: map[string]string{}}
}

func (c *Container) readDockerfile(file, context member, build *object) {
	var err error
	if c.Build, err = dockerfile.Read(c.local(file), c.local(context)); err != nil {
		file.fail("%v; paths are relative to this file's folder", err)
		return
	}
	c.Build.Target = c.scope.expand(build.take("target")).text
	for _, arg := range build.take("args").object() {
		if value := c.scope.expand(arg); arg.isSet() {
			c.Build.Args[arg.name] = value.text
		}
	}
}

// local returns a path on this machine, and "" for a key that is absent.
func (c *Container) local(m member) string {
	typed := strings.ReplaceAll(c.scope.expand(m).text, `\`, "/") // as written on Windows
	if !m.isSet() || filepath.IsAbs(typed) {
		return typed
	}
	return filepath.Join(filepath.Dir(c.Path), typed)
}
