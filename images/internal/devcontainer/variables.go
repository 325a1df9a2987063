package devcontainer

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"math/big"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"strings"
)

var variable = regexp.MustCompile(`\$\{(.*?)\}`)

// scope is what the ${...} variables of a value may stand for.
type scope struct {
	// file and project are absolute paths on this machine, and workspace one in the image.
	file, project, workspace string
	// containerEnv is nil until the image is built.
	containerEnv map[string]string
	// hideLocalEnv makes this machine's variables count as unset.
	hideLocalEnv bool
}

// expansion is a value with its variables replaced.
type expansion struct {
	text string
	// local names one of this machine's variables that the value uses, and noDefault tells that one
	// such has no default.
	local     string
	noDefault bool
}

func (s scope) expand(m member) expansion {
	var x expansion
	x.text = variable.ReplaceAllStringFunc(m.text(), func(typed string) string {
		kind, rest, _ := strings.Cut(typed[2:len(typed)-1], ":")
		name, fallback, hasDefault := strings.Cut(rest, ":")
		switch {
		case (kind == "localEnv" || kind == "env") && name != "":
			x.local, x.noDefault = name, x.noDefault || !hasDefault
			if value, set := os.LookupEnv(name); set && !s.hideLocalEnv {
				return value
			}
			return fallback
		case kind == "containerEnv" && name != "" && s.containerEnv != nil:
			if value, set := s.containerEnv[name]; set {
				return value
			}
			return fallback
		}
		if value := s.value(kind); value != "" {
			return value
		}
		m.note("%s is no variable of dev containers that applies here, so it stays as it is", typed)
		return typed
	})
	return x
}

func (s scope) value(name string) string {
	switch name {
	case "localWorkspaceFolder":
		return s.project
	case "localWorkspaceFolderBasename":
		return filepath.Base(s.project)
	case "containerWorkspaceFolder":
		return s.workspace
	case "containerWorkspaceFolderBasename":
		return strings.Trim(path.Base(s.workspace), ".")
	case "devcontainerId":
		// The specification's own recipe: a hash of the labels that identify the container.
		labels, _ := json.Marshal(map[string]string{"devcontainer.config_file": s.file, "devcontainer.local_folder": s.project})
		sum := sha256.Sum256(labels)
		return fmt.Sprintf("%052s", new(big.Int).SetBytes(sum[:]).Text(32))
	}
	return ""
}
