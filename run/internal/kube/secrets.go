package kube

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/imgtool/imgtool/internal/credentialcommand"
	"github.com/imgtool/imgtool/internal/giturl"
	"github.com/imgtool/imgtool/shim/policyfile"
	"github.com/imgtool/imgtool/shim/secretfile"
)

// source is where one key of the keeper's Secret comes from: a file, a variable or a command.
type source struct {
	key, file, variable string
	command             []string
}

type sources []source

// forKeeper returns the policy as the keeper's pod needs it, with each credential and file in its Secret.
// It reads none of them.
func forKeeper(file policyfile.File) (policy string, all sources, err error) {
	// Services has the agent's already.
	file.Agent, file.Repositories, file.Services = "", slices.Clone(file.Repositories), slices.Clone(file.Services)
	for i := range file.Repositories {
		r := &file.Repositories[i]
		if u, _ := giturl.Parse(r.URL); u.Scheme == "ssh" && r.Credential.SSHKey == "" {
			return "", nil, fmt.Errorf("%s: a keeper in a cluster can't reach your ssh agent; name a key as ssh_key", r.URL)
		} else if u.Scheme == "ssh" {
			r.KnownHosts = cmp.Or(r.KnownHosts, filepath.Join(os.Getenv("HOME"), ".ssh/known_hosts"))
		}
		all.moveCredential(&r.Credential)
		all.moveFiles(&r.CAFile, &r.KnownHosts)
	}
	for i := range file.Services {
		all.moveCredential(&file.Services[i].Credential)
		all.moveFiles(&file.Services[i].CAFile)
	}
	text, err := yaml.Marshal(file)
	return string(text), all, err
}

// add returns the source's path in the keeper's pod.
func (all *sources) add(s source) string {
	i := slices.IndexFunc(*all, func(other source) bool {
		return other.file == s.file && other.variable == s.variable && slices.Equal(other.command, s.command)
	})
	if i < 0 {
		i, s.key = len(*all), cmp.Or(s.key, "secret-"+strconv.Itoa(len(*all)+1))
		*all = append(*all, s)
	}
	return path.Join(secretFolder, (*all)[i].key)
}

func (all *sources) moveFiles(paths ...*string) {
	for _, name := range paths {
		if *name != "" {
			*name = all.add(source{file: *name})
		}
	}
}

func (all *sources) moveCredential(c *policyfile.Credential) {
	certificate := c.SSHKey + "-cert.pub"
	all.moveFiles(&c.File, &c.SSHKey)
	switch _, missing := os.Stat(certificate); {
	case c.SSHKey != "" && missing == nil:
		all.add(source{key: path.Base(c.SSHKey) + "-cert.pub", file: certificate})
	case c.Env != "":
		c.File, c.Env = all.add(source{variable: c.Env}), ""
	case c.Command != nil:
		c.File, c.Command = all.add(source{command: *c.Command}), nil
	case c.GitHubApp != nil:
		c.GitHubApp = new(*c.GitHubApp)
		all.moveFiles(&c.GitHubApp.Key)
	}
}

// read returns the data of the keeper's Secret.
func (all sources) read(ctx context.Context, token string) (map[string][]byte, error) {
	data := map[string][]byte{tokenKey: []byte(token)}
	for _, s := range all {
		text, err := s.read(ctx)
		if err != nil {
			return nil, err
		}
		data[s.key] = []byte(text + "\n")
	}
	return data, nil
}

func (s source) read(ctx context.Context) (string, error) {
	switch {
	case s.file != "":
		return secretfile.Read(s.file)
	case s.variable != "":
		return os.Getenv(s.variable), nil
	}
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	var out strings.Builder
	err := credentialcommand.Run(ctx, s.command[0], s.command, &out)
	return out.String(), err
}
