package engine

import (
	"context"
	"fmt"
	"slices"
	"strings"
)

func openDocker(ctx context.Context) (Engine, error) {
	c := &client{name: "docker"}
	var info struct {
		dockerMachine
		ID, ServerVersion, OperatingSystem string
		ServerErrors, SecurityOptions      []string
	}
	if err := c.query(ctx, &info, "info", "--format", "{{json .}}"); err != nil {
		return nil, err
	}
	if info.ServerVersion == "" {
		return nil, fmt.Errorf("no Docker daemon answers: %q", strings.Join(info.ServerErrors, "; "))
	}
	c.storage = info.ID
	c.version, c.rootless = info.ServerVersion, slices.Contains(info.SecurityOptions, "name=rootless")
	c.machine = info.machine(c.rootless)
	c.desktop = strings.HasPrefix(info.OperatingSystem, "Docker Desktop")
	if slices.Contains(info.SecurityOptions, "name=selinux") {
		c.create = append(c.create, unlabelled)
	}
	return c, nil
}

// proxyVariables are those that Docker's client sets in a container from its config file, passwords
// included.
var proxyVariables = strings.Fields("http_proxy https_proxy ftp_proxy no_proxy all_proxy HTTP_PROXY HTTPS_PROXY FTP_PROXY NO_PROXY ALL_PROXY")

// unsetProxies returns flags that unset the proxy variables that env lacks. A bare name unsets a
// variable, provided that the client's environment lacks it.
func unsetProxies(env []string) (flags []string) {
	for _, name := range proxyVariables {
		if !slices.ContainsFunc(env, func(entry string) bool { return strings.HasPrefix(entry, name+"=") }) {
			flags = append(flags, "--env="+name)
		}
	}
	return flags
}

func isProxyVariable(entry string) bool {
	name, _, _ := strings.Cut(entry, "=")
	return slices.Contains(proxyVariables, name)
}
