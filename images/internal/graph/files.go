package graph

import (
	"crypto/sha256"
	"fmt"
	"path"
	"path/filepath"
	"strings"

	"github.com/moby/buildkit/client/llb"

	"github.com/imgtool/imgtool/images/internal/spec"
)

// copyFiles adds all of a stage's files as one layer.
func (g *Graph) copyFiles(stage spec.Stage) {
	var action *llb.FileAction
	var targets []string
	for i, file := range stage.Files {
		source, name := g.source(file)
		info := &llb.CopyInfo{CreateDestPath: true, CopyDirContentsOnly: true}
		if file.Mode != nil {
			info.Mode = &llb.ChmodOpt{Mode: *file.Mode}
		}
		options := []llb.CopyOption{info}
		if file.Owner != "" {
			options = append(options, llb.WithUser(file.Owner))
			g.checkOwner(stage, i)
		}
		if action == nil {
			action = llb.Copy(source, name, file.To, options...)
		} else {
			action = action.Copy(source, name, file.To, options...)
		}
		targets = append(targets, file.To)
	}
	g.State = g.State.File(action, g.layer(stage, "copy "+strings.Join(targets, " "), func(log string) error {
		return stage.Errorf("files", "copying these files failed: %s; check each to against the image", LastLine(log))
	}))
}

// checkOwner adds a check that a file's owner exists in the image, since BuildKit silently uses
// root for a name that it can't find.
func (g *Graph) checkOwner(stage spec.Stage, index int) {
	databases := []string{"/etc/passwd", "/etc/group"}
	for i, name := range strings.Split(stage.Files[index].Owner, ":") {
		if strings.Trim(name, "0123456789") == "" {
			continue
		}
		g.Checks = append(g.Checks, Check{g.State, databases[i], func(content []byte) error {
			if strings.Contains("\n"+string(content), "\n"+name+":") {
				return nil
			}
			return stage.Errorf(fmt.Sprintf("files.%d.owner", index), "%s has no %q when files are copied, which is before this spec's run steps; write a number", databases[i], name)
		}})
	}
}

// source returns a state that holds the file, and its path there.
func (g *Graph) source(file spec.File) (llb.State, string) {
	if file.From == "" {
		name := path.Base(file.To)
		return llb.Scratch().File(llb.Mkfile(name, 0o644, file.Content), llb.WithCustomName("[internal] text of "+file.To)), name
	}
	// A copy's cache key is the content, so the path in this name costs no cache hit elsewhere.
	local := fmt.Sprintf("files-%.8x", sha256.Sum256([]byte(file.From+file.Ignore.Text())))
	g.Locals[local] = file
	// BuildKit would keep its last copy of a file whose size and time are the same, as they can be
	// for any two files that come from Nix, npm or a reproducible archive.
	state := llb.Local(local, llb.SharedKeyHint(local), llb.Differ(llb.DiffNone, false), llb.WithCustomName("[internal] load "+file.From))
	if file.Folder {
		return state, "/"
	}
	return state, filepath.Base(file.From)
}

// Where update-ca-certificates reads extra certificates, and the bundle that it writes.
const (
	extraCADir = "/usr/local/share/ca-certificates"
	caBundle   = "/etc/ssl/certs/ca-certificates.crt"
)

// addCertificates adds the spec's certificates to the system's.
func (g *Graph) addCertificates(stage spec.Stage) {
	action := llb.Mkdir("/certificates", 0o755)
	for _, certificate := range g.in.Spec.Certificates {
		action = action.Mkfile(fmt.Sprintf("/certificates/imgtool-%.8x.crt", sha256.Sum256(certificate)), 0o644, certificate)
	}
	g.State = g.State.Run(append(g.baseEnv.options(),
		llb.Args([]string{"/bin/sh", "-ec", "mkdir -p " + extraCADir + "; cp /run/imgtool/certificates/* " + extraCADir + "; update-ca-certificates"}),
		llb.AddMount("/run/imgtool", llb.Scratch().File(action, llb.WithCustomName("[internal] certificates")), llb.Readonly),
		g.layer(stage, "trust the extra CA certificates", func(log string) error {
			return fmt.Errorf("installing ca_certificates: %s; the image needs Debian's update-ca-certificates", LastLine(log))
		}),
	)...).Root()
	// These programs carry a list of their own, and read the system's only when told to.
	for _, name := range []string{"NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE", "SSL_CERT_FILE"} {
		g.env[name] = caBundle
	}
}
