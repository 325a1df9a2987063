package static

import (
	"os"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/imgtool/imgtool/layers/tree"
	"github.com/imgtool/imgtool/shim/gate"
	"github.com/imgtool/imgtool/verify/internal/check"
)

const (
	systemProfile = "/etc/profile"
	profileFolder = "/etc/profile.d"
	// maxWork bounds the time spent on one shell, in bytes of script. The costs of the other steps
	// are in the same unit.
	maxWork         = 16 << 20
	scriptCost      = 4096
	costPerPathByte = 16
	// maxPathLength is the longest value that the kernel passes in one variable.
	maxPathLength = 128 << 10
)

// A login bash reads the first of these that exists.
var userProfiles = []string{".bash_profile", ".bash_login", ".profile"}

var (
	// commandStart matches where a command may start within a line.
	commandStart = `(?:^|[;&|{)]|\b(?:then|else|do))\s*`
	setsPath     = regexp.MustCompile(commandStart + `(?:(?:export|readonly|declare -x)\s+)?PATH=((?:"[^"]*"|'[^']*'|[^\s;&|"'])*)\s*(?:$|[;&|#}]|export\b|\w+=\S*\s*$)`)
	sourcesFile  = regexp.MustCompile(commandStart + `(?:\\?\.|source)\s+([^\s;&|]+)`)
	definesGit   = regexp.MustCompile(commandStart + `(?:alias\s+["']?git["']?=|function\s+git\b(?:[\s({]|$)|git\s*\(\s*\)|hash\s+-p\s+\S+\s+git\b)`)
	gitByPath    = regexp.MustCompile(`/[\w./-]*/git\b`)
)

func isStartupScript(name string) bool {
	base := path.Base(name)
	return path.Base(path.Dir(name)) == "profile.d" || base == "profile" || base == ".bashrc" || base == "bash.bashrc" || slices.Contains(userProfiles, base)
}

// shell follows what start-up scripts do to PATH. It reads lines and runs nothing: it takes every
// branch, and passes over what it can't expand. The masked launches try a real login shell.
type shell struct {
	img  *Image
	home string
	path string
	// setter is the script that last moved another git to the front.
	setter  *tree.File
	work    int
	reading []string
	found   []check.Result
}

func loginShell(img *Image) []check.Result {
	// The gate goes first here even if the config says otherwise, which is the path check's to report.
	start := strings.Join(append([]string{gate.Bin}, img.env("PATH")...), ":")
	home := img.user.Home
	if values := img.env("HOME"); len(values) > 0 {
		home = values[len(values)-1]
	}
	login := []string{systemProfile}
	if i := slices.IndexFunc(userProfiles, func(name string) bool { return img.tree.Resolve(path.Join("/", home, name)).File != nil }); i >= 0 {
		login = append(login, path.Join("/", home, userProfiles[i]))
	}
	var found []check.Result
	for _, scripts := range [][]string{
		append(login, img.env("BASH_ENV")...),
		{"/etc/bash.bashrc", path.Join("/", home, ".bashrc")},
		img.env("BASH_ENV"),
		img.env("ENV"),
	} {
		sh := &shell{img: img, home: home, path: start}
		for _, script := range scripts {
			sh.source(sh.expand(script))
		}
		if git := sh.otherGit(); git != "" && sh.setter != nil {
			found = append(found, img.at(sh.setter.Path, sh.setter.PlacedBy, fail("add folders at the end of PATH there, or end that script with: . "+gate.Profile,
				"%s puts %s ahead of the shim", sh.setter.Path, git)))
		}
		found = append(found, sh.found...)
		if sh.work > maxWork {
			found = append(found, img.at(scripts[0], 0, fail("shorten them", "the scripts that start with %s are too long to follow", scripts[0])))
		}
	}
	return found
}

func (sh *shell) source(name string) {
	if !path.IsAbs(name) || sh.work > maxWork || slices.Contains(sh.reading, name) {
		return
	}
	route := sh.img.tree.Resolve(name)
	f := route.File
	switch sh.work += scriptCost; {
	case route.Dispute != nil:
		sh.found = append(sh.found, sh.img.disputed(name, route.Dispute))
		return
	case f == nil || !f.Mode.IsRegular():
		return
	case f.Path == gate.Profile:
		sh.path = gate.Bin + ":" + strings.TrimPrefix(sh.path, gate.Bin+":")
		return
	}
	// A script that another one names would cost a second reading of its layer.
	if len(sh.reading) > 0 && !isStartupScript(name) {
		return
	}
	text, err := sh.img.tree.Contents(sh.img.ctx, f)
	if err != nil {
		sh.img.note(err)
		sh.found = append(sh.found, sh.img.at(name, f.PlacedBy, warn("check the script yourself", "%s was not read: %v", name, err)))
	}
	sh.reading = append(sh.reading, name)
	for line := range strings.Lines(text) {
		sh.work += len(line)
		if line = strings.TrimSpace(line); sh.work <= maxWork && !strings.HasPrefix(line, "#") {
			sh.follow(line, f)
		}
	}
	sh.reading = sh.reading[:len(sh.reading)-1]
}

func (sh *shell) follow(line string, script *tree.File) {
	if strings.Contains(line, "PATH=") {
		for _, match := range setsPath.FindAllStringSubmatch(line, -1) {
			if sh.work += costPerPathByte * len(sh.path); sh.work > maxWork {
				return
			}
			before := sh.otherGit()
			sh.path = sh.expand(match[1])
			if sh.otherGit() != before {
				sh.setter = script
			}
		}
	}
	if strings.Contains(line, "git") && definesGit.MatchString(line) {
		finding := warn("remove the definition, or check that it calls git by that name alone", "%s defines a git of its own, which a shell runs in place of the shim", script.Path)
		if slices.ContainsFunc(gitByPath.FindAllString(line, -1), func(git string) bool { return git != gate.Shim }) {
			finding.Status = check.Fail
		}
		sh.found = append(sh.found, sh.img.at(script.Path, script.PlacedBy, finding))
	}
	if sh.reading[len(sh.reading)-1] == systemProfile && strings.Contains(line, profileFolder) {
		for _, name := range sh.img.tree.Names(profileFolder) {
			if strings.HasSuffix(name, ".sh") {
				sh.source(path.Join(profileFolder, name))
			}
		}
		return
	}
	for _, match := range sourcesFile.FindAllStringSubmatch(line, -1) {
		sh.source(sh.expand(match[1]))
	}
}

func (sh *shell) expand(word string) string {
	word = strings.NewReplacer(`"`, "", `'`, "", "~/", "$HOME/", "${PATH:+:$PATH}", ":$PATH", "${PATH:+:${PATH}}", ":$PATH").Replace(word)
	room := maxPathLength
	return os.Expand(word, func(name string) string {
		value := "$" + name
		if values := sh.img.env(name); name == "PATH" {
			value = sh.path
		} else if name == "HOME" {
			value = sh.home
		} else if len(values) > 0 {
			value = values[len(values)-1]
		}
		value = value[:min(len(value), room)]
		room -= len(value)
		return value
	})
}

// otherGit returns the first git on the shell's PATH, unless that is the shim.
func (sh *shell) otherGit() string {
	for folder := range strings.SplitSeq(sh.path, ":") {
		if !path.IsAbs(folder) {
			folder = path.Join("/", sh.img.config.Config.WorkingDir, folder)
		}
		if folder == gate.Bin {
			return ""
		}
		if f := sh.img.tree.Resolve(folder + "/git").File; f != nil && f.Mode.IsRegular() && f.Mode&0o111 != 0 {
			if f.Path == gate.Shim {
				return ""
			}
			return path.Join(folder, "git")
		}
	}
	return ""
}
