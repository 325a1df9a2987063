package main

import (
	"github.com/spf13/cobra"

	"github.com/imgtool/imgtool/images"
)

// addDockerfileFlags adds the flags that build has from docker build and from harden.
func addDockerfileFlags(cmd *cobra.Command, options *images.Options) {
	f, d := cmd.Flags(), &options.Dockerfile
	f.StringVarP(&d.File, "file", "f", "", "build this Dockerfile, a `FILE` of any name; the argument is then its context")
	f.StringVar(&d.Target, "target", "", "build this `STAGE` of the Dockerfile")
	f.StringArrayVar(&d.Args, "build-arg", nil, "set an ARG of the Dockerfile, as `NAME[=VALUE]`")
	f.StringArrayVar(&d.Contexts, "build-context", nil, "replace what FROM or --from names, as `NAME=SOURCE`: a folder, docker-image://REFERENCE or oci-layout://PATH")
	f.StringArrayVar(&d.Secrets, "secret", nil, "offer the Dockerfile a secret, as `id=ID,src=FILE` or id=ID,env=NAME")
	f.StringArrayVar(&d.SSH, "ssh", nil, "offer the Dockerfile an ssh agent or key, as default or `ID=PATH`")
	f.StringArrayVar(&d.Labels, "label", nil, "set a label of the Dockerfile's image, as `NAME=VALUE`")
	f.StringVar(&d.Policy, "policy", "", "bake the policy in `FILE` into the Dockerfile's image")
	f.StringVar(&d.User, "user", "", "run the Dockerfile's image as `UID`[:GID] (default: its user, or 1000 if that is root)")
	f.StringArrayVar(&d.Chown, "chown", nil, "give that user this `FOLDER` of the image, with all that is in it")
}
