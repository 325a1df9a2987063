package policy

import (
	"errors"
	"fmt"
	"math"
	"path"
	"strconv"
	"strings"

	"github.com/imgtool/imgtool/internal/paths"
	"github.com/imgtool/imgtool/shim/gate"
)

// ValueError is a value that a policy may not hold.
type ValueError struct {
	// Key is the value's place, such as git.lanes.2.
	Key string
	Err error
}

func (e *ValueError) Error() string { return e.Key + ": " + e.Err.Error() }

// Validate returns a *ValueError for the first wrong value. It leaves Egress to package egress, so
// that the shim links no address parser.
func (p Policy) Validate() error {
	if p.Version < 1 || p.Version > Version {
		return &ValueError{"version", fmt.Errorf("this release reads version %d, not %d", Version, p.Version)}
	}
	for _, list := range []struct {
		key    string
		values []string
		check  func(string) error
	}{
		{"git.lanes", p.Git.Lanes, checkRefPattern},
		{"git.protected", p.Git.Protected, checkRefPattern},
		{"git.protected_paths", p.Git.ProtectedPaths, checkPathPattern},
		{"git.workspaces", p.Git.Workspaces, checkPath},
		{"launch.allow_sockets", p.Launch.AllowSockets, checkSocket},
		{"files.writable", p.Files.Writable, checkFolder},
	} {
		for i, value := range list.values {
			if err := list.check(value); err != nil {
				return &ValueError{list.key + "." + strconv.Itoa(i), err}
			}
		}
	}
	if p.Files.Writable != nil && len(p.Files.Writable) == 0 {
		return &ValueError{"files.writable", errors.New("the list is empty; name a folder, or / to allow every write")}
	}
	if err := checkProject(p.Git.Project); err != nil {
		return &ValueError{"git.project", err}
	}
	if err := checkRealGit(p.Git.Real); err != nil {
		return &ValueError{"git.real", err}
	}
	if _, _, err := p.Launch.IDs(); err != nil {
		return &ValueError{"launch.user", err}
	}
	return nil
}

// IDs returns the user and group of User. A user alone stands for the group too.
func (l Launch) IDs() (uid, gid int, err error) {
	user, group, found := strings.Cut(l.User, ":")
	if !found {
		group = user
	}
	u, userErr := strconv.ParseUint(user, 10, 32)
	g, groupErr := strconv.ParseUint(group, 10, 32)
	switch {
	case userErr != nil || groupErr != nil || max(u, g) > math.MaxInt32:
		return 0, 0, fmt.Errorf("%q is not a numeric UID:GID, such as \"1000:1000\"", l.User)
	case u == 0:
		return 0, 0, errors.New("the command never runs as root; name another user, such as \"1000:1000\"")
	}
	return int(u), int(g), nil
}

func checkRefPattern(pattern string) error {
	switch {
	case !strings.HasPrefix(pattern, "refs/"):
		return fmt.Errorf("%q is not a full ref name; for a branch write %q", pattern, "refs/heads/"+strings.TrimPrefix(pattern, "heads/"))
	case strings.Count(pattern, "*") > 1:
		return fmt.Errorf("%q has more than one *; one * already spans slashes", pattern)
	case strings.HasSuffix(pattern, "/"):
		return fmt.Errorf("%q matches no ref; for all below it write %q", pattern, pattern+"*")
	case strings.ContainsAny(pattern, " ~^:?[\\") || strings.Contains(pattern, "..") || strings.Contains(pattern, "//") ||
		strings.ContainsFunc(pattern, func(r rune) bool { return !strconv.IsPrint(r) }):
		return fmt.Errorf("%q is not a ref name; write one ref an entry, with * as the only wildcard", pattern)
	case strings.Contains(pattern, ",refs/"):
		return fmt.Errorf("%q holds several refs; write one ref an entry", pattern)
	}
	return nil
}

func checkPath(name string) error {
	switch {
	case !path.IsAbs(name):
		return fmt.Errorf("%q is not an absolute path", name)
	case strings.Contains(name, "*"):
		return fmt.Errorf("%q has a *; name the path itself", name)
	}
	return nil
}

// checkFolder refuses .., which a link before it would turn into another folder than the one shown.
func checkFolder(name string) error {
	if strings.Contains(name+"/", "/../") {
		return fmt.Errorf("%q has a ..; name the folder itself", name)
	}
	return checkPath(name)
}

// checkSocket also takes @NAME, an abstract socket.
func checkSocket(name string) error {
	if strings.HasPrefix(name, "@") {
		return nil
	}
	return checkPath(name)
}

func checkProject(name string) error {
	switch {
	case name == "":
		return nil
	case path.Clean(name) == "/":
		return errors.New("/ is no project's folder; to allow destructive commands everywhere, list it in git.workspaces")
	}
	return checkPath(name)
}

func checkRealGit(name string) error {
	if paths.Below(name, gate.Dir) {
		return fmt.Errorf("%q is the gate itself; name the git that the shim should run", name)
	}
	return checkPath(name)
}
