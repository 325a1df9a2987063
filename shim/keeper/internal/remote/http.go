package remote

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"

	"github.com/imgtool/imgtool/internal/giturl"
	"github.com/imgtool/imgtool/shim/keeper/internal/pkt"
)

// A body up to this size is sent with its length, as git sends it: not every server takes chunks.
const postBuffer = 1 << 20

type httpTransport struct {
	remote *Remote
	// dotGit is set once upstream has asked for .git at the end of the URL.
	dotGit atomic.Bool
}

// authorization returns the header that carries the credential.
func (t *httpTransport) authorization(ctx context.Context) (http.Header, error) {
	value, err := t.remote.Credential.Authorization(ctx, "basic")
	if value == "" {
		return http.Header{}, err
	}
	return http.Header{"Authorization": {value}}, nil
}

func (t *httpTransport) base() string {
	if t.dotGit.Load() {
		return giturl.Stem(t.remote.URL) + ".git"
	}
	return strings.TrimRight(t.remote.URL, "/")
}

func (t *httpTransport) Advertise(ctx context.Context, service, protocol string) (io.ReadCloser, error) {
	body, err := t.send(ctx, "/info/refs?service="+service, protocol, "application/x-"+service+"-advertisement", nil)
	if err != nil {
		return nil, err
	}
	in, preface := bufio.NewReader(body), pkt.Line("# service="+service)
	if start, _ := in.Peek(len(preface)); bytes.Contains(start, []byte("# service=")) {
		if err := pkt.NewReader(in).Lines(func(string) error { return nil }); err != nil {
			_ = body.Close()
			return nil, fmt.Errorf("reading upstream's refs: %w", err)
		}
	}
	return readCloser{in, body.Close}, nil
}

func (t *httpTransport) Call(ctx context.Context, service, protocol string, request io.Reader) (io.ReadCloser, error) {
	var start bytes.Buffer
	_, err := start.ReadFrom(io.LimitReader(request, postBuffer))
	if err != nil {
		return nil, err
	}
	body := io.Reader(&start)
	if start.Len() == postBuffer {
		body = io.MultiReader(&start, request)
	}
	return t.send(ctx, "/"+service, protocol, "application/x-"+service+"-result", body)
}

func (t *httpTransport) send(ctx context.Context, path, protocol, wanted string, body io.Reader) (io.ReadCloser, error) {
	method := http.MethodGet
	if body != nil {
		method = http.MethodPost
	}
	request, err := http.NewRequestWithContext(ctx, method, t.base()+path, body)
	if err != nil {
		return nil, err
	}
	if request.Header, err = t.authorization(ctx); err != nil {
		return nil, err
	}
	// Some forges speak git's protocol only to an agent whose name starts like this.
	request.Header.Set("User-Agent", "git/deny-gate-keeper")
	if protocol != "" {
		request.Header.Set("Git-Protocol", protocol)
	}
	if body != nil {
		request.Header.Set("Content-Type", "application/x-"+path[1:]+"-request")
		request.Header.Set("Accept", wanted)
	}
	response, err := t.remote.RoundTrip(request)
	if err != nil {
		return nil, fmt.Errorf("reaching %s: %w", t.remote.URL, err)
	}
	if response.StatusCode == http.StatusOK && strings.HasPrefix(response.Header.Get("Content-Type"), wanted) {
		return response.Body, nil
	}
	_ = response.Body.Close()
	// This is the one redirect that is certain to stay with the same repository.
	to, err := response.Location()
	addsDotGit := err == nil && body == nil && to.String() == t.base()+".git"+path
	if addsDotGit && !t.dotGit.Swap(true) {
		return t.send(ctx, path, protocol, wanted, nil)
	}
	return nil, fmt.Errorf("%s answers %d %s: %s", t.remote.URL, response.StatusCode, http.StatusText(response.StatusCode), advice(response))
}

// advice says what to do about a failed response. It is shown instead of the response's body, which
// may echo the credential in any encoding.
func advice(response *http.Response) string {
	switch response.StatusCode {
	case http.StatusOK:
		return "it does not speak git's smart HTTP; check the URL in the policy"
	case http.StatusUnauthorized, http.StatusForbidden:
		if response.Request.Header.Get("Authorization") == "" {
			return "it wants a login; give the repository a credential in the policy"
		}
		return "it refuses the keeper's credential; check the policy's credential, its username or scheme, and its rights"
	case http.StatusNotFound:
		return "check the URL in the policy, and that the credential may see that repository"
	}
	if response.StatusCode/100 == 3 {
		return "the keeper follows no redirect; put the repository's present URL in the policy"
	}
	return "try again later"
}

func (t *httpTransport) LFS(ctx context.Context, _ string) (*url.URL, http.Header, error) {
	header, err := t.authorization(ctx)
	if err != nil {
		return nil, nil, err
	}
	endpoint, err := url.Parse(strings.TrimSuffix(t.base(), ".git") + ".git/info/lfs")
	return endpoint, header, err
}

func (t *httpTransport) Close() {}
