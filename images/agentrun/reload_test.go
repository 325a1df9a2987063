package agentrun

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/ci/testenv"
	"github.com/imgtool/imgtool/ci/testimage"
	testupstream "github.com/imgtool/imgtool/ci/upstream"
	"github.com/imgtool/imgtool/images/engine"
	"github.com/imgtool/imgtool/internal/features"
	"github.com/imgtool/imgtool/internal/named"
	"github.com/imgtool/imgtool/internal/stream"
	"github.com/imgtool/imgtool/shim/audit"
	"github.com/imgtool/imgtool/shim/policy"
)

// running returns a session with this policy, on an image that allows one host.
func running(t *testing.T, text string, options Options) *session {
	t.Helper()
	options.Policy = write(t, filepath.Join(t.TempDir(), "policy.yaml"), text)
	plan, err := NewPlan(options)
	require.NoError(t, err)
	s := &session{Plan: plan, name: "a", baked: policy.Default(), offered: features.Current}
	s.baked.Egress.Allow = []string{"image.example.com:443"}
	s.file, _, err = plan.policy.over(s.baked)
	require.NoError(t, err)
	return s
}

func (s *session) edited(t *testing.T, text string) named.Edit {
	t.Helper()
	write(t, s.options.Policy, text)
	edit, _ := s.readEdit()
	return edit
}

func TestAnEditIsCheckedAsAStartIs(t *testing.T) {
	workspace := t.TempDir()
	t.Setenv("KEY", "made-up-key")
	s := running(t, "egress: {allow: []}", Options{Workspace: workspace, Env: []string{"COPY=made-up-key"}})
	s.offered = features.Release1
	service := func(credential string) string {
		return "egress: {allow: []}\nservices: [{url: 'https://a.example.com', credential: " + credential + "}]"
	}
	require.ErrorContains(t, s.edited(t, service("{env: OTHER}")).Err, features.Remedy)
	s.offered = features.Current
	for text, want := range map[string]string{
		"# nothing yet\n":       "empty",
		"version: 1\negress:\n": "egress.allow is gone",
		"egress: {allow: [a":    "close the bracket",
		service("{env: KEY}"):   "holds the credential",
		service("{file: " + write(t, workspace+"/key", "another-key") + "}"): "in the agent's reach",
	} {
		assert.ErrorContains(t, s.edited(t, text).Err, want)
	}
}

func TestAnEditChangesOnlyEgressAndServices(t *testing.T) {
	t.Setenv("ANTHROPIC_API_KEY", "made-up-key")
	edit := running(t, "version: 1", Options{}).edited(t, "agent: claude\ngit: {lanes: [refs/x/*]}\negress: {allow: ['a:1']}")
	require.NoError(t, edit.Err)
	require.Empty(t, edit.Services)
	require.Equal(t, []string{
		"changes to agent, git wait for the next start", "egress.allow replaces the image's list, which had image.example.com:443",
	}, edit.Notes)

	s := running(t, "version: 1", Options{Agent: "claude"})
	edit = s.edited(t, "services: []")
	require.Equal(t, s.file.Services, edit.Services)
	require.Equal(t, s.baked.Egress.Allow, edit.Allow)
	require.Empty(t, edit.Notes)
}

// ownerLog passes on the records that an owner would act on.
type ownerLog chan audit.Record

func (ownerLog) Check() error { return nil }

func (l ownerLog) Append(record audit.Record) error {
	if record.Kind == audit.Ask || record.Kind == audit.Policy {
		l <- record
	}
	return nil
}

// execIn runs a script in a named run, and returns its output.
func execIn(t *testing.T, controls named.Controls, script string) string {
	ours, theirs := net.Pipe()
	defer ours.Close()
	assert.NoError(t, ours.SetDeadline(time.Now().Add(time.Minute)))
	assert.NoError(t, controls.Exec(theirs, stream.Command{Argv: []string{"bash", "-c", script}}))
	var output strings.Builder
	for {
		frame, err := stream.Read(ours)
		if !assert.NoError(t, err) || frame.Kind == stream.Exit {
			return strings.TrimSpace(output.String())
		}
		if frame.Kind == stream.Stdout || frame.Kind == stream.Stderr {
			output.Write(frame.Data)
		}
	}
}

func TestANamedRunFollowsItsOwner(t *testing.T) {
	testenv.Engine(t, "runc")
	t.Setenv("KEY", testupstream.Password)
	host := testupstream.Start(t)
	host.Intercept(func(w http.ResponseWriter, r *http.Request, _ http.Handler) {
		fmt.Fprintln(w, "key:", r.Header.Get("Authorization") == "Bearer "+testupstream.Password)
	})
	log, started, signals := make(ownerLog, 16), make(chan named.Controls, 1), make(chan os.Signal, 1)
	file := write(t, filepath.Join(t.TempDir(), "policy.yaml"), "version: 1")
	plan, err := NewPlan(Options{Policy: file, Command: []string{"sleep", "600"}, Stderr: t.Output(), Named: &named.Run{
		Name: "a", Volumes: t.TempDir(), Log: log, Signals: signals, Started: func(c named.Controls) { started <- c },
	}})
	require.NoError(t, err)
	img := testimage.Gated(t)
	testenv.EmptyCache(t)
	eng, err := engine.Open(t.Context(), "runc")
	require.NoError(t, err)
	go func() {
		defer close(started)
		_, err := plan.Run(context.WithoutCancel(t.Context()), eng, img, policy.Default())
		assert.NoError(t, err)
	}()
	controls := <-started
	require.NotNil(t, controls)
	defer func() { signals <- syscall.SIGTERM; <-started }()
	run := func(format string, args ...any) string { return execIn(t, controls, fmt.Sprintf(format, args...)) }

	// A client that knows no proxy gets through as soon as its request is answered.
	plain := strings.Split(host.HTTP("x"), "/")[2]
	answers := named.Answers{plain: true, "a.example.com:443": true, "b.example.com:443": false}
	require.Contains(t, run("nslookup a.example.com"), "NXDOMAIN")
	go func() {
		assert.Equal(t, "for tests", (<-log).Detail)
		assert.NoError(t, controls.Answer(answers))
	}()
	require.Equal(t, plain+" is allowed\nkey: false", run("deny-gate ask %s --why 'for tests' && env -i curl -sS %[1]s", plain))
	require.Contains(t, run("nslookup a.example.com"), "127.86.0.1")
	require.Regexp(t, "denied.*\n1\n.*--why.*\n2$", run("deny-gate ask --why x b.example.com:443; echo $?; deny-gate ask b:1; echo $?"))
	require.NoError(t, controls.Answer(nil))
	require.Contains(t, run("curl -sS %s", plain), "(7)", "the port is the container's own again")

	// A file that is saved in two steps is one edit.
	write(t, file, "")
	time.Sleep(pollInterval)
	api := host.HTTPS("v1")
	write(t, file, fmt.Sprintf("services: [{url: %q, credential: {env: KEY}, placeholder: MODEL_KEY, ca_file: %q}]", api, host.CAFile))
	require.Equal(t, audit.Accepted, (<-log).Outcome)
	require.NoError(t, controls.Answer(nil)) // it waits for the edit to be in effect
	require.Equal(t, "held-by-the-deny-gate-keeper\nkey: true\nkey: true",
		run("echo $MODEL_KEY; curl -sS %s; env -i curl -sS --cacert %s %[1]s", api, authorityFile))
	require.ErrorContains(t, controls.Exec(nil, stream.Command{Argv: []string{testupstream.Password}}), "holds the credential")

	write(t, file, "services: [")
	require.Equal(t, audit.Failed, (<-log).Outcome)
	require.Equal(t, "key: true", run("curl -sS %s", api))
	require.Empty(t, log)
}
