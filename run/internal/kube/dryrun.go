package kube

import (
	"fmt"
	"io"
	"os"
	"strings"

	"go.yaml.in/yaml/v3"
	"mvdan.cc/sh/v3/syntax"

	"github.com/imgtool/imgtool/shim/keeper/link"
)

const header = `# An agent, and the keeper that is its only way out. Make the two Secrets, then give this file to kubectl create -f:
#   token=$(openssl rand -hex 32)
#   %s
#   %s
# No other NetworkPolicy may allow the agent's pod any egress, since policies add up.
# Delete the Job first, with --cascade=foreground: its pod must not outlast its NetworkPolicy.
`

// print writes the manifests for a team that applies its own. They hold no secret.
func (m *manifests) print(w io.Writer, secrets sources) error {
	create := "kubectl "
	for _, flag := range []string{"--context=" + m.Context, "--namespace=" + m.Namespace} {
		if !strings.HasSuffix(flag, "=") {
			create += quote(flag) + " "
		}
	}
	create += "create secret generic "
	keeperSecret := create + keeperName(m.name) + ` --from-literal=` + tokenKey + `="$token"`
	for _, s := range secrets {
		keeperSecret += " " + s.flag()
	}
	agentSecret := create + agentName(m.name) + " --from-literal=" + link.EnvToken + `="$token"`
	for _, entry := range m.launch.Env {
		// A value that came from this process's variable may be a secret.
		if name, value, _ := strings.Cut(entry, "="); value != "" && os.Getenv(name) == value {
			agentSecret += " " + quote("--from-literal="+name) + `="$(printenv ` + quote(name) + `)"`
		} else {
			agentSecret += " " + quote("--from-literal="+entry)
		}
	}
	if _, err := fmt.Fprintf(w, header, keeperSecret, agentSecret); err != nil {
		return err
	}
	// Kubernetes gives a pod each Service's address in a variable, which needs no DNS.
	host := "$(" + strings.ToUpper(strings.ReplaceAll(keeperName(m.name), "-", "_")) + "_SERVICE_HOST)"
	name, value, _ := strings.Cut(keeperAddress(host), "=")
	encoder := yaml.NewEncoder(w)
	encoder.SetIndent(2)
	for _, o := range append(m.keeperObjects(), m.agentJob(object{}, object{"name": name, "value": value})) {
		if err := encoder.Encode(o); err != nil {
			return err
		}
	}
	return encoder.Close()
}

// flag returns the source as a flag of kubectl create secret, for bash.
func (s source) flag() string {
	switch {
	case s.file != "":
		return quote("--from-file=" + s.key + "=" + s.file)
	case s.variable != "":
		return fmt.Sprintf(`--from-file=%s=<(printenv %s)`, s.key, quote(s.variable))
	}
	return fmt.Sprintf(`--from-file=%s=<(%s)`, s.key, quote(s.command...))
}

// quote keeps each word on one line.
func quote(words ...string) string {
	var quoted []string
	for _, word := range words {
		word, _ = syntax.Quote(word, syntax.LangBash) // it fails only for a NUL, which no argument can hold
		quoted = append(quoted, word)
	}
	return strings.Join(quoted, " ")
}
