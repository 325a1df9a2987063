// Package kube runs an agent and its keeper as two pods of a Kubernetes cluster. It calls kubectl, so every
// kind of kubeconfig and login works.
package kube

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"time"
)

// Cluster is one namespace of a cluster. An empty field is left to kubectl.
type Cluster struct {
	Kubeconfig string `json:"kubeconfig,omitempty"`
	Context    string `json:"context,omitempty"`
	Namespace  string `json:"namespace,omitempty"`
}

// Fixed fills in the current context and namespace, so that a later kubectl config use-context changes nothing.
func (c Cluster) Fixed(ctx context.Context) (Cluster, error) {
	var files []string
	for _, file := range filepath.SplitList(os.Getenv("KUBECONFIG")) {
		if absolute, err := filepath.Abs(file); err == nil && file != "" {
			files = append(files, absolute)
		}
	}
	c.Kubeconfig = strings.Join(files, string(filepath.ListSeparator))
	out, err := c.call(ctx, nil, "config", "view", "--minify", "-o", `jsonpath={.contexts[0].name}{"\n"}{.contexts[0].context.namespace}`)
	switch {
	case err == nil:
		name, namespace, _ := strings.Cut(string(out), "\n")
		c.Context, c.Namespace = name, cmp.Or(c.Namespace, namespace, "default")
	case !strings.Contains(err.Error(), "current-context must exist"):
		return c, fmt.Errorf("reading the kubeconfig: %w", err)
	case os.Getenv("KUBERNETES_SERVICE_HOST") == "":
		// Inside a pod, kubectl needs no kubeconfig.
		return c, errors.New("found no kubeconfig with a current context; set KUBECONFIG, or pass --context")
	}
	return c, nil
}

func (c Cluster) command(ctx context.Context, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, "kubectl", append([]string{"--context=" + c.Context, "--namespace=" + c.Namespace}, args...)...)
	// A user's kuberc could change what a flag defaults to.
	cmd.Env, cmd.WaitDelay = append(os.Environ(), "KUBECONFIG="+c.Kubeconfig, "KUBERC=off"), time.Second
	return cmd
}

// background returns a command that the terminal's Ctrl-C does not reach.
func (c Cluster) background(ctx context.Context, args ...string) *exec.Cmd {
	cmd := c.command(ctx, args...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	return cmd
}

// call returns kubectl's output. input, unless nil, is sent as JSON.
func (c Cluster) call(ctx context.Context, input any, args ...string) ([]byte, error) {
	// In the foreground a login can use the terminal. A call that can't be cancelled must outlast Ctrl-C too.
	command := c.command
	if ctx.Done() == nil {
		command = c.background
	}
	ctx, cancel := context.WithTimeoutCause(ctx, 2*time.Minute, errors.New("the cluster has not answered in 2 minutes"))
	defer cancel()
	cmd := command(ctx, args...)
	if input != nil {
		text, _ := json.Marshal(input) // it is made of maps, lists, strings and numbers
		cmd.Stdin = bytes.NewReader(text)
	}
	var stderr strings.Builder
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil && ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	return out, explain(err, stderr.String())
}

func (c Cluster) get(ctx context.Context, into any, args ...string) error {
	out, err := c.call(ctx, nil, append([]string{"get", "-o", "json"}, args...)...)
	if err != nil {
		return err
	}
	return json.Unmarshal(out, into)
}

// create makes the objects in their order, and returns one field of each.
func (c Cluster) create(ctx context.Context, field string, objects ...object) (string, error) {
	list := object{"apiVersion": "v1", "kind": "List", "items": objects}
	out, err := c.call(ctx, list, "create", "--validate=false", "-f", "-", "-o", "jsonpath={"+field+"}")
	return string(out), err
}

func (c Cluster) patchJob(ctx context.Context, name string, spec object) error {
	_, err := c.call(ctx, object{"spec": spec}, "patch", "jobs.batch", name, "--type=merge", "--patch-file=/dev/stdin")
	return err
}

// preamble is what kubectl puts before a cause, and its log lines and warnings.
var preamble = regexp.MustCompile(`(?m)^(Warning: .*|[EWI]\d{4} .*|[Ee]rror( from server( \(\w+\))?)?: (error when creating "STDIN": )?)`)

// explain returns the first cause that a failed kubectl has named.
func explain(err error, stderr string) error {
	cause, _, _ := strings.Cut(strings.TrimSpace(preamble.ReplaceAllString(stderr, "")), "\n")
	switch {
	case errors.Is(err, exec.ErrNotFound):
		return fmt.Errorf("%w; --engine kubernetes needs it", err)
	case err != nil && cause != "":
		return errors.New(cause)
	case err != nil:
		return fmt.Errorf("kubectl: %w", err)
	}
	return nil
}
