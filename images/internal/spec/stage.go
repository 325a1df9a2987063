package spec

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

var (
	packagePattern  = regexp.MustCompile(`^([a-z0-9][a-z0-9+.-]*[a-z0-9+])(:[a-z0-9-]+)?(=[0-9][A-Za-z0-9.+~:*-]*|/[a-z][a-z-]*)?$`)
	variablePattern = regexp.MustCompile(`^[A-Za-z_]\w*$`)
	userPattern     = regexp.MustCompile(`^\w[\w.-]*(:\w[\w.-]*)?$`)
)

// PackageName returns an entry of packages without its architecture, version or release.
func PackageName(entry string) string {
	if end := strings.IndexAny(entry, ":=/"); end >= 0 {
		return entry[:end]
	}
	return entry
}

// commandEntry is a list of arguments, or one line for the shell.
type commandEntry []string

func (c *commandEntry) UnmarshalYAML(node *yaml.Node) error {
	if node.Kind == yaml.ScalarNode {
		*c = commandEntry{}
		if strings.TrimSpace(node.Value) != "" {
			*c = commandEntry{"bash", "-c", node.Value}
		}
		return nil
	}
	if node.Decode((*[]string)(c)) != nil {
		return fmt.Errorf("line %d: command: write a list such as [bash, -l], or one line for the shell", node.Line)
	}
	if len(*c) < len(node.Content) {
		return fmt.Errorf("line %d: command: YAML drops an entry that is empty, ~ or null; quote it", node.Line)
	}
	return nil
}

func (src *source) stage() (Stage, error) {
	core := src.builtIn != nil && slices.Contains(coreSpecs, src.name)
	stage := Stage{Name: src.name, BuiltIn: core, Env: src.Env, Packages: src.Packages, Errorf: src.Errorf}
	if err := cmp.Or(src.checkPackages(), src.checkEnv(), src.nix(&stage)); err != nil {
		return stage, err
	}
	for i, entry := range src.Files {
		file, err := src.file(entry, "files."+strconv.Itoa(i))
		if err != nil {
			return stage, err
		}
		stage.Files = append(stage.Files, file)
	}
	for i, entry := range src.Run {
		step, err := src.step(entry, "run."+strconv.Itoa(i))
		if err != nil {
			return stage, err
		}
		stage.Run = append(stage.Run, step)
	}
	return stage, nil
}

func (src *source) checkPackages() error {
	for i, entry := range src.Packages {
		if packagePattern.MatchString(entry) {
			continue
		}
		remedy := "write NAME or NAME=VERSION"
		if lower := strings.ToLower(entry); packagePattern.MatchString(lower) {
			remedy = fmt.Sprintf("did you mean %q?", lower)
		} else if strings.ContainsAny(entry, " ,") && !strings.Contains(entry, "=") {
			remedy = "give each package an entry of its own"
		}
		return src.Errorf("packages."+strconv.Itoa(i), "%q is not a Debian package's name; %s", entry, remedy)
	}
	return nil
}

func (src *source) checkEnv() error {
	for _, name := range slices.Sorted(maps.Keys(src.Env)) {
		switch {
		case !variablePattern.MatchString(name):
			return src.Errorf("env."+name, "%q is not a variable's name; write NAME: VALUE, with letters, digits and _ in the name", name)
		case strings.ContainsRune(src.Env[name], 0):
			return src.Errorf("env."+name, "a variable can't hold a NUL character; remove it")
		}
	}
	return nil
}

// checkConfig checks what goes into the image's config.
func (src *source) checkConfig() error {
	name, _, _ := strings.Cut(src.User, ":")
	if src.User != "" && (name == "root" || strings.Trim(name, "0") == "") {
		return src.Errorf("user", "the command never runs as root; name another user, or leave it as agent (run steps are root already)")
	}
	if src.Command != nil && (len(src.Command) == 0 || src.Command[0] == "") {
		return src.Errorf("command", "it names no program; write one, such as [bash], or remove the key")
	}
	for _, label := range slices.Sorted(maps.Keys(src.Labels)) {
		if label == "" || strings.HasPrefix(label, "dev.deny-gate.") {
			return src.Errorf("labels."+label, "a label's name can't be empty, and those below dev.deny-gate are imgtool's; choose another")
		}
	}
	return src.checkUser("user", src.User)
}

func (src *source) checkUser(key, user string) error {
	if user != "" && !userPattern.MatchString(user) {
		return src.Errorf(key, "%q is not a user; write NAME, UID or UID:GID", user)
	}
	return nil
}

// checkPath checks a path in the image.
func (src *source) checkPath(key, path string) error {
	if !strings.HasPrefix(path, "/") || strings.ContainsAny(path, "$\x00") {
		return src.Errorf(key, "%q is not an absolute path; spell it out from /, without ~ or variables", path)
	}
	return nil
}
