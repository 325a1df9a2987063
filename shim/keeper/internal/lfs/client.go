package lfs

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"strings"
)

const maxRedirects = 5

// target is a URL upstream, with the header that may go there and nowhere else.
type target struct {
	url    *url.URL
	header http.Header
}

// endpoint returns the target of one of the LFS server's calls.
func (s *Server) endpoint(ctx context.Context, operation, path string) (target, error) {
	server, header, err := s.Upstream.LFS(ctx, operation)
	if err != nil {
		return target{}, err
	}
	return target{server.JoinPath(path), header}, nil
}

// follow returns the target that this one names, in a redirect or an action. The header goes along
// only to the same scheme, host and port.
func (t target) follow(reference string) (target, error) {
	to, err := t.url.Parse(reference)
	if err != nil || to.Scheme != "https" && (to.Scheme != "http" || t.url.Scheme != "http") {
		return target{}, errors.New("the LFS server names a URL that is not as secure as its own")
	}
	if to.Scheme == t.url.Scheme && strings.EqualFold(to.Host, t.url.Host) {
		return target{to, t.header.Clone()}, nil
	}
	return target{to, http.Header{}}, nil
}

// call posts JSON, or makes a GET if request is nil. With a nil response, only the status counts.
// It returns the target that answered.
func (s *Server) call(ctx context.Context, to target, request, response any) (target, error) {
	var body []byte
	header := http.Header{"Accept": {mediaType}}
	if request != nil {
		body, _ = json.Marshal(request) // strings and numbers always marshal
		header.Set("Content-Type", mediaType)
	}
	reply, to, err := s.fetch(ctx, to, header, body)
	if err != nil {
		return to, err
	}
	defer reply.Body.Close()
	if response == nil {
		return to, nil
	}
	answer, err := io.ReadAll(io.LimitReader(reply.Body, maxResponse))
	if err != nil {
		return to, fmt.Errorf("reading the LFS server's answer: %w", err)
	}
	if json.NewDecoder(bytes.NewReader(answer)).Decode(response) != nil {
		return to, errors.New("the LFS server's answer is not the JSON that git-lfs expects")
	}
	return to, nil
}

// fetch posts a body, or makes a GET if that is nil, and follows redirects. It returns a successful
// response and the target that gave it.
func (s *Server) fetch(ctx context.Context, to target, header http.Header, body []byte) (*http.Response, target, error) {
	method := http.MethodGet
	if body != nil {
		method = http.MethodPost
	}
	for range maxRedirects + 1 {
		response, err := s.send(ctx, method, to, header, bytes.NewReader(body), int64(len(body)))
		if err != nil {
			return nil, to, err
		}
		if isRedirect(response) {
			to, err = to.follow(response.Header.Get("Location"))
		} else if err = s.statusError(response); err == nil {
			return response, to, nil
		}
		_ = response.Body.Close()
		if err != nil {
			return nil, to, err
		}
	}
	return nil, to, errors.New("the LFS server redirects too often")
}

// isRedirect reports whether to repeat the request elsewhere. Like git-lfs, the keeper keeps the
// method and the body whatever the status is.
func isRedirect(response *http.Response) bool {
	return response.StatusCode/100 == 3 && response.Header.Get("Location") != ""
}

// send makes one request, with header added to the target's own. Its errors leave out the URL,
// which may be signed.
func (s *Server) send(ctx context.Context, method string, to target, header http.Header,
	body io.Reader, size int64) (*http.Response, error) {
	request := &http.Request{Method: method, URL: to.url, Header: to.header.Clone(), Body: http.NoBody}
	if size > 0 {
		request.Body, request.ContentLength = io.NopCloser(body), size
	}
	if password, found := to.url.User.Password(); found && to.header.Get("Authorization") == "" {
		request.SetBasicAuth(to.url.User.Username(), password)
	}
	maps.Copy(request.Header, header)
	request.Header.Set("User-Agent", "git-lfs/deny-gate-keeper")
	response, err := s.Upstream.RoundTrip(request.WithContext(ctx))
	if err != nil {
		return nil, fmt.Errorf("reaching the LFS server %s: %w", to.url.Host, err)
	}
	return response, nil
}
