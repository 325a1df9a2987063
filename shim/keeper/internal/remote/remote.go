// Package remote talks to one upstream repository, over HTTP or ssh, or to a checkout on this machine.
// It alone holds the credential: no child process gets it, and no request is built from anything
// that a client sent but a body.
package remote

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/imgtool/imgtool/internal/giturl"
	"github.com/imgtool/imgtool/shim/keeper/internal/credential"
	"github.com/imgtool/imgtool/shim/keeper/internal/outbound"
	"github.com/imgtool/imgtool/shim/keeper/internal/secrets"
	"github.com/imgtool/imgtool/shim/oneline"
	"github.com/imgtool/imgtool/shim/policyfile"
)

// Git's two services.
const (
	UploadPack  = "git-upload-pack"
	ReceivePack = "git-receive-pack"
)

// Version2 is the protocol value that asks for version 2. Empty asks for the original protocol.
const Version2 = "version=2"

// Transport calls a repository's services statelessly, as smart HTTP does.
type Transport interface {
	// Advertise returns a service's advertisement of refs or capabilities.
	Advertise(ctx context.Context, service, protocol string) (io.ReadCloser, error)
	// Call sends one request and returns the response.
	Call(ctx context.Context, service, protocol string, request io.Reader) (io.ReadCloser, error)
	// LFS returns the LFS server's URL and the header that it wants for an upload or a download.
	LFS(ctx context.Context, operation string) (*url.URL, http.Header, error)
	// Close ends idle connections.
	Close()
}

// Remote is a repository of the policy.
type Remote struct {
	Transport
	// URL is as the policy spells it.
	URL string
	// Secrets must mask any text from upstream before it goes on.
	Secrets *secrets.Set

	// Credential is the repository's token or password. It is nil for an ssh URL.
	Credential *credential.Source
	// Trusted reaches the hosts that the operator has named, under the repository's ca_file.
	Trusted *outbound.Trusted

	address giturl.URL
	network *outbound.Network
	// maxSilence is a field so that tests can shorten it.
	maxSilence time.Duration
}

// New reads a repository's credential and connects to nothing.
func New(repository policyfile.Repository, network *outbound.Network, masked *secrets.Set) (*Remote, error) {
	a, err := giturl.Parse(repository.URL)
	if err != nil {
		return nil, err
	}
	// An ssh server would take a path that starts with a dash for an option.
	if a.Host == "" || strings.HasPrefix(a.Path, "-") {
		return nil, fmt.Errorf("%q is not USER@HOST:PATH", repository.URL)
	}
	r := &Remote{URL: repository.URL, Secrets: masked, address: a, network: network, maxSilence: maxSilence}
	if r.Trusted, err = network.Trusted(repository.CAFile); err != nil {
		return nil, err
	}
	if a.Scheme == "ssh" {
		r.Transport, err = newSSH(r, repository)
	} else {
		r.Transport = &httpTransport{remote: r}
		r.Credential, err = credential.New(repository.Credential, r.URL, r.Trusted, masked)
	}
	return r, err
}

// UseCheckout makes a checkout on this machine the upstream. It shows its branches, tags and lanes.
func (r *Remote) UseCheckout(folder string, lanes []string) { r.Transport = newLocal(folder, lanes) }

// RoundTrip sends one request to a URL that the policy or upstream has named. It follows no
// redirect and adds no credential. Any host but the repository's own must pass the check for
// private addresses. The request fails once upstream has been silent for too long, and a 401 from
// the repository's host expires the credential.
func (r *Remote) RoundTrip(request *http.Request) (*http.Response, error) {
	if local, ok := r.Transport.(*localTransport); ok {
		return local.RoundTrip(request)
	}
	if strings.EqualFold(request.URL.Hostname(), r.address.Host) {
		response, err := watchedRoundTrip(r.Trusted, request, r.maxSilence)
		if err == nil && response.StatusCode == http.StatusUnauthorized {
			r.Credential.Expire()
		}
		return response, err
	}
	target, err := outbound.TargetOf(request.URL)
	if err != nil {
		return nil, err
	}
	route, err := r.network.AdmitUnlisted(request.Context(), request.URL.Scheme, target)
	if err != nil {
		return nil, err
	}
	return watchedRoundTrip(route.Transport(r.Trusted.TLSConfig()), request, r.maxSilence)
}

// ErrorText returns an error as one line for an agent, with secrets masked.
func (r *Remote) ErrorText(err error) string {
	return "deny-gate: " + oneline.Text(r.Secrets.Mask(err.Error()))
}
