package graph

import (
	"bytes"
	_ "embed"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/moby/buildkit/client/llb"

	"github.com/imgtool/imgtool/images/internal/dpkg"
	"github.com/imgtool/imgtool/images/internal/spec"
	"github.com/imgtool/imgtool/shim/oneline"
)

// The script and its settings know these paths too.
const (
	installDir = "/run/imgtool/install"
	aptCache   = "/run/imgtool/apt"
	runFile    = "/run/imgtool/run"
)

var (
	//go:embed install.sh
	installScript []byte
	//go:embed apt.conf
	aptConf string
)

// install adds a stage's packages step. It sees the base's variables and a fixed date, so that no
// change to a spec's env or to SOURCE_DATE_EPOCH installs anything again.
func (g *Graph) install(stage spec.Stage) {
	packages := slices.Compact(slices.Sorted(slices.Values(stage.Packages)))
	before := g.State
	cacheID := "imgtool/apt/" + g.in.Platform.Architecture + "/" + g.in.Spec.BaseAsWritten
	g.State = before.Run(append(g.baseEnv.options(),
		llb.Args(append([]string{"/bin/sh", installDir + "/install.sh"}, packages...)),
		llb.AddEnv("DEBIAN_FRONTEND", "noninteractive"), llb.AddEnv("SOURCE_DATE_EPOCH", "0"), llb.AddEnv("LC_ALL", "C"),
		llb.WithProxy(g.in.Proxy),
		llb.AddMount(installDir, g.installFiles(stage), llb.Readonly),
		llb.AddMount(aptCache, llb.Scratch(), llb.AsPersistentCacheDir(cacheID, llb.CacheMountPrivate)),
		llb.AddSecret(runFile, llb.SecretID(RunSecret)),
		g.layer(stage, "install "+strings.Join(packages, " "), func(log string) error { return explainInstall(stage, log) }),
	)...).Root()
	g.Installs = append(g.Installs, Install{stage.Name, before, g.State})
}

func (g *Graph) installFiles(stage spec.Stage) llb.State {
	conf := aptConf
	files := llb.Mkfile("install.sh", 0o644, installScript)
	if pins := g.in.Pins[stage.Name]; len(pins) > 0 {
		var locked strings.Builder
		for _, p := range pins {
			locked.WriteString(p.String() + "\n")
		}
		files = files.Mkfile("locked", 0o644, []byte(locked.String())).Mkfile("pins", 0o644, []byte(dpkg.Preferences(pins)))
		conf += `Dir::Etc::Preferences "` + installDir + `/pins";` + "\n"
	}
	// A given base may fetch its packages over https before the certificates can be installed.
	if certificates := g.in.Spec.Certificates; len(certificates) > 0 && stage.BuiltIn && g.in.Spec.Base != "" {
		files = files.Mkfile("ca.pem", 0o644, bytes.Join(certificates, nil))
		conf += `Acquire::https::CAInfo "` + aptCache + `/ca.pem";` + "\n"
	}
	return llb.Scratch().File(files.Mkfile("apt.conf", 0o644, []byte(conf)), llb.WithCustomName("[internal] settings for apt"))
}

var (
	goneLine    = regexp.MustCompile(`(?m)^imgtool: gone: (.*)$`)
	unknownLine = regexp.MustCompile(`(?m)^E: (?:Unable to locate package (\S+)|Package '(\S+)' has no installation candidate|(?:Version|Release) '\S+' for '(\S+)' was not found)`)
	fetchLine   = regexp.MustCompile(`(?m)^[EW]: ((?:Failed to fetch|The repository|GPG error|OpenPGP).*)$`)
	errorLine   = regexp.MustCompile(`(?m)^(?:dpkg: error.*\n.*|E: .*)$`)
)

func explainInstall(stage spec.Stage, log string) error {
	if strings.Contains(log, "imgtool: no apt-get") || strings.Contains(log, "/bin/sh: no such file") {
		return errors.New("the base has no apt-get; name an image of Debian, Ubuntu or another of that family")
	}
	if m := goneLine.FindStringSubmatch(log); m != nil {
		return dpkg.GoneError(m[1])
	}
	if m := unknownLine.FindStringSubmatch(log); m != nil {
		name := m[1] + m[2] + m[3]
		key := "packages"
		if i := slices.IndexFunc(stage.Packages, func(p string) bool { return spec.PackageName(p) == spec.PackageName(name) }); i >= 0 {
			key, name = "packages."+strconv.Itoa(i), stage.Packages[i]
		}
		return stage.Errorf(key, "the base's archive has no package %s; look up its name and version with apt-cache search", name)
	}
	if m := fetchLine.FindStringSubmatch(log); m != nil {
		return fmt.Errorf("downloading the packages of %s: %s; check BuildKit's network and http_proxy, and run the command again", stage.Name, oneLine(m[1]))
	}
	reason := oneLine(errorLine.FindString(log))
	if reason == "" {
		reason = LastLine(log)
	}
	return stage.Errorf("packages", "apt could not install these packages: %s; its output is above", reason)
}

// oneLine makes a step's output fit for a message.
func oneLine(text string) string {
	return oneline.Text(fmt.Sprintf("%.400s", strings.Join(strings.Fields(text), " ")))
}

// LastLine returns the last line of a step's output, fit for a message.
func LastLine(log string) string {
	log = strings.TrimSpace(log)
	return oneLine(log[strings.LastIndexAny(log, "\r\n")+1:])
}
