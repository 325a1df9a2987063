package nix

import (
	"archive/tar"
	"bytes"
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/imgtool/imgtool/images/internal/spec"
	"github.com/imgtool/imgtool/layers"
)

const (
	agentID  = 1000
	caBundle = "/etc/ssl/certs/ca-certificates.crt"
	profile  = "for script in /etc/profile.d/*.sh; do\n  if [ -r \"$script\" ]; then . \"$script\"; fi\ndone\nunset script\n"
)

// replaceBase makes the closure serve as the base of an image that has none: all of it goes under
// the first stage, with the files that no store path can hold. Errors point at last, the last stage
// that uses Nix.
func (j *job) replaceBase(ctx context.Context, last spec.Stage) error {
	if j.find("bin/git") == "" && !j.Spec.Policy.NamesRealGit {
		return last.Errorf("nix", "the closure has no git for the gate to run: Nix lists %d store paths in it, and none holds bin/git; add nixpkgs#git to nix", len(j.Paths))
	}
	var whole Addition
	for _, stage := range j.Spec.Stages {
		if len(stage.Run) > 0 && j.find("bin/bash") == "" {
			return last.Errorf("nix", "the run steps of %s need bash, and the closure has none; add nixpkgs#bashInteractive to nix", stage.Name)
		}
		whole.Layers = append(whole.Layers, j.Additions[stage.Name].Layers...)
		j.Additions[stage.Name] = Addition{Bins: j.Additions[stage.Name].Bins}
	}
	var err error
	if whole.Bins, err = j.bins(j.search); err != nil {
		return last.Errorf("nix", "%w", err)
	}
	certificateFiles, err := j.certificateFiles(ctx, &whole)
	if err != nil {
		return err
	}
	err = j.addFiles(&whole, "users, folders and links around the closure", slices.Concat(j.skeleton(), certificateFiles))
	j.Additions[j.Spec.Stages[0].Name] = whole
	return err
}

// skeleton returns the users, folders and links that the built-in common spec makes on Debian.
func (j *job) skeleton() []layers.Entry {
	bash := j.find("bin/bash")
	login := "/bin/sh"
	if bash != "" {
		login = "/bin/bash"
	}
	entries := []layers.Entry{
		folder("bin", 0o755, 0), folder("usr", 0o755, 0), folder("usr/bin", 0o755, 0),
		folder("tmp", 0o1777, 0), folder("var", 0o755, 0), folder("var/tmp", 0o1777, 0),
		folder("root", 0o700, 0), folder("home", 0o755, 0), folder("home/agent", 0o755, agentID),
		folder("sandbox", 0o755, 0), folder("sandbox/workspaces", 0o755, agentID),
		folder("etc", 0o755, 0), folder("etc/profile.d", 0o755, 0), file("etc/profile", profile),
		file("etc/passwd", fmt.Sprintf("root:x:0:0:root:/root:%[1]s\n"+
			"agent:x:%[2]d:%[2]d:agent:/home/agent:%[1]s\n"+
			"nobody:x:65534:65534:nobody:/nonexistent:/bin/false\n", login, agentID)),
		file("etc/group", fmt.Sprintf("root:x:0:\nagent:x:%d:\nnogroup:x:65534:\n", agentID)),
		file("etc/nsswitch.conf", "passwd: files\ngroup: files\nhosts: files dns\n"),
	}
	// Hooks and other scripts name these in their first line.
	for _, link := range [][2]string{{"bin/sh", cmp.Or(j.find("bin/sh"), bash)}, {"bin/bash", bash}, {"usr/bin/env", j.find("bin/env")}} {
		if link[1] != "" {
			entries = append(entries, layers.Entry{Header: tar.Header{Typeflag: tar.TypeSymlink, Name: link[0], Linkname: link[1], Mode: 0o777}})
		}
	}
	return entries
}

// certificateFiles returns the CA bundle, of nixpkgs' cacert and the spec's certificates, at the
// path where programs look for it.
func (j *job) certificateFiles(ctx context.Context, addition *Addition) ([]layers.Entry, error) {
	bundle := string(bytes.Join(j.Spec.Certificates, []byte("\n")))
	if name := j.find("etc/ssl/certs/ca-bundle.crt"); name != "" {
		public, err := j.files.Contents(ctx, j.files.Resolve(name).File)
		if err != nil {
			return nil, fmt.Errorf("reading %s: %w", name, err)
		}
		bundle = public + "\n" + bundle
	}
	if bundle == "" {
		return nil, nil
	}
	addition.Env = map[string]string{}
	for _, name := range []string{"NIX_SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE", "SSL_CERT_FILE"} {
		addition.Env[name] = caBundle
	}
	return []layers.Entry{folder("etc/ssl", 0o755, 0), folder("etc/ssl/certs", 0o755, 0), file(caBundle[1:], bundle)}, nil
}

func folder(name string, mode int64, owner int) layers.Entry {
	return layers.Entry{Header: tar.Header{Typeflag: tar.TypeDir, Name: name + "/", Mode: mode, Uid: owner, Gid: owner}}
}

func file(name, text string) layers.Entry {
	return layers.Entry{Header: tar.Header{Typeflag: tar.TypeReg, Name: name, Mode: 0o644}, Body: []byte(text)}
}
