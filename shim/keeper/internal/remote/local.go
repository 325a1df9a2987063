package remote

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/imgtool/imgtool/internal/checkout"
	"github.com/imgtool/imgtool/shim/keeper/internal/excerpt"
)

// localSettings keep a push from doing more in a checkout than to add objects and move a ref,
// whatever the checkout's own settings are.
var localSettings = []string{
	"core.hooksPath=" + os.DevNull, "core.fsmonitor=false",
	"receive.denyCurrentBranch=refuse", "receive.fsckObjects=true", "receive.shallowUpdate=false",
	"receive.autogc=false", "receive.updateServerInfo=false",
	"uploadpack.allowFilter=true",
	// Stashes, and the refs in which editors keep snapshots, hold untracked files.
	"transfer.hideRefs=refs", "transfer.hideRefs=!refs/heads", "transfer.hideRefs=!refs/tags", "transfer.hideRefs=!refs/remotes",
}

// localTransport serves a checkout on this machine, with this machine's git.
type localTransport struct {
	folder string
	// options precede git's subcommand.
	options []string
}

func newLocal(folder string, lanes []string) *localTransport {
	settings := slices.Clone(localSettings)
	for _, lane := range lanes {
		if start, _, wild := strings.Cut(lane, "*"); wild {
			lane = path.Dir(start + "x")
		}
		if lane != "refs" && lane != "." {
			settings = append(settings, "transfer.hideRefs=!"+lane)
		}
	}
	t := &localTransport{folder: folder}
	for _, setting := range settings {
		t.options = append(t.options, "-c", setting)
	}
	return t
}

func (t *localTransport) Advertise(ctx context.Context, service, protocol string) (io.ReadCloser, error) {
	return t.start(ctx, service, protocol, nil, "--advertise-refs", ".")
}

func (t *localTransport) Call(ctx context.Context, service, protocol string, request io.Reader) (io.ReadCloser, error) {
	if service == UploadPack {
		// A client's request can't be read once the response has begun.
		whole, err := io.ReadAll(request)
		if err != nil {
			return nil, err
		}
		request = bytes.NewReader(whole)
	}
	return t.start(ctx, service, protocol, request, ".")
}

// start returns once a service has begun to answer.
func (t *localTransport) start(ctx context.Context, service, protocol string, request io.Reader, args ...string) (io.ReadCloser, error) {
	cmd := checkout.Git(ctx, t.folder, slices.Concat(t.options, []string{strings.TrimPrefix(service, "git-"), "--stateless-rpc"}, args)...)
	var stderr excerpt.Buffer
	cmd.Env, cmd.Stdin, cmd.Stderr = append(cmd.Env, "GIT_PROTOCOL="+protocol), request, &stderr
	stdout, err := cmd.StdoutPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return nil, fmt.Errorf("starting git in the checkout: %w", err)
	}
	response := localResponse{bufio.NewReader(stdout), func() error {
		_ = stdout.Close()
		return cmd.Wait()
	}}
	if _, err := response.Peek(1); err == nil {
		return response, nil
	}
	if err := response.Close(); err != nil {
		return nil, fmt.Errorf("git in the checkout: %.1000s (%w)", stderr.String(), err)
	}
	return io.NopCloser(strings.NewReader("")), nil
}

func (t *localTransport) Close() {}

type localResponse struct {
	*bufio.Reader
	close func() error
}

func (r localResponse) Close() error { return r.close() }
