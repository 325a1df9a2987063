// Package service forwards requests to an HTTP API with its credential, which the client never
// sees.
package service

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"slices"
	"strings"

	"github.com/imgtool/imgtool/shim/audit"
	"github.com/imgtool/imgtool/shim/keeper/internal/credential"
	"github.com/imgtool/imgtool/shim/keeper/internal/journal"
	"github.com/imgtool/imgtool/shim/keeper/internal/outbound"
	"github.com/imgtool/imgtool/shim/keeper/internal/proxy"
	"github.com/imgtool/imgtool/shim/keeper/internal/secrets"
	"github.com/imgtool/imgtool/shim/oneline"
	"github.com/imgtool/imgtool/shim/policyfile"
)

// allMethods lacks TRACE, which asks for an echo of the credential.
var allMethods = []string{"GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"}

// droppedHeaders are those of a request that never reach the service.
var droppedHeaders = strings.Fields(
	// With a credential of its own, the client could upload to somebody else's account.
	"Authorization Cookie X-Api-Key Api-Key X-Goog-Api-Key X-Auth-Token Private-Token Job-Token " +
		// These make a server act on another method or URL than the one that was checked.
		"X-Http-Method-Override X-Http-Method X-Method-Override X-Original-Url X-Rewrite-Url " +
		// The keeper must be able to read the response to mask it. The transport asks for gzip itself.
		"Accept-Encoding Grpc-Accept-Encoding Connect-Accept-Encoding Sec-Websocket-Extensions " +
		// A client could read an echo of the credential in parts too short to mask.
		"Range If-Range")

// Service is one of the policy's services.
type Service struct {
	// Path is the escaped path below which requests get the credential.
	Path string
	// Trusted is the way to the service's host.
	Trusted *outbound.Trusted

	config     policyfile.Service
	methods    []string
	credential *credential.Source
	journal    *journal.Journal
}

// New checks that the credential can be read, and connects to nothing.
func New(config policyfile.Service, network *outbound.Network, j *journal.Journal, masked *secrets.Set) (*Service, error) {
	u, err := url.Parse(config.URL)
	if err != nil {
		return nil, err
	}
	s := &Service{Path: cmp.Or(u.EscapedPath(), "/"), config: config, methods: config.Methods, journal: j}
	if s.methods == nil {
		s.methods = allMethods
	}
	if s.Trusted, err = network.Trusted(config.CAFile); err != nil {
		return nil, err
	}
	s.credential, err = credential.New(config.Credential, config.URL, s.Trusted, masked)
	return s, err
}

// ServeHTTP forwards a request that the service covers. Its URL must be absolute.
func (s *Service) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	// The query is left out of the log, as it may hold anything that the agent knows.
	record := audit.Record{
		Kind: audit.Request, Outcome: audit.Allowed,
		Target: r.Method + " " + r.URL.Scheme + "://" + r.URL.Host + r.URL.EscapedPath(),
	}
	if err := s.journal.Record(record); err != nil {
		http.Error(w, "deny-gate: "+oneline.Text(err.Error()), http.StatusServiceUnavailable)
		return
	}
	proxy.Forward(w, r, s, func(err error) {
		if r.Context().Err() == nil {
			record.Outcome, record.Detail = audit.Failed, err.Error()
			s.journal.Note(record)
		}
		http.Error(w, "deny-gate: "+oneline.Text(err.Error()), http.StatusBadGateway)
	})
}

// RoundTrip adds the credential to a request, which it may change, and masks it in the response.
func (s *Service) RoundTrip(request *http.Request) (*http.Response, error) {
	name, value, sent, err := s.header(request.Context())
	if err != nil {
		return nil, err
	}
	// After an upgrade to h2c, later requests would pass unchecked.
	if upgrade := request.Header.Get("Upgrade"); upgrade != "" && !strings.EqualFold(upgrade, "websocket") {
		request.Header.Del("Upgrade")
		request.Header.Del("Connection")
	}
	for key := range request.Header {
		// CGI and its heirs read "_" in a name as "-".
		if read := http.CanonicalHeaderKey(strings.ReplaceAll(key, "_", "-")); read == name || slices.Contains(droppedHeaders, read) {
			delete(request.Header, key)
		}
	}
	request.Header.Set(name, value)
	request.Trailer = nil
	if trace := httptrace.ContextClientTrace(request.Context()); trace != nil {
		trace.Got1xxResponse = nil // it would pass on headers that are not masked
	}
	response, err := s.Trusted.HTTP2.RoundTrip(request)
	if err != nil {
		return nil, errors.New(sent.Mask(err.Error()))
	}
	if response.StatusCode == http.StatusUnauthorized {
		s.credential.Expire()
	}
	if encoding := strings.Join(response.Header["Content-Encoding"], ","); encoding != "" && encoding != "identity" && response.ContentLength != 0 {
		_ = response.Body.Close()
		return nil, fmt.Errorf("the service answers in the encoding %.40q, which the keeper can't search for the credential", sent.Mask(encoding))
	}
	// A session cookie is as good as the credential.
	response.Header.Del("Set-Cookie")
	maskValues(response.Header, sent)
	response.Body = &maskedBody{response.Body, sent.Reader(response.Body), response, sent}
	return response, nil
}

// header returns the header that carries the credential, and the secrets in it.
func (s *Service) header(ctx context.Context) (name, value string, sent *secrets.Set, err error) {
	secret, err := s.credential.Secret(ctx)
	if err != nil {
		return "", "", nil, err
	}
	name, value = http.CanonicalHeaderKey(cmp.Or(s.config.Header, "Authorization")), secret
	// A secret with a space brings a scheme of its own, such as "Token abc".
	if c := s.config.Credential; c.Scheme+c.Username != "" || name == "Authorization" && !strings.Contains(secret, " ") {
		value, err = s.credential.Authorization(ctx, "bearer")
	}
	sent = new(secrets.Set)
	sent.Keep(secret, strings.TrimRight(value[strings.IndexByte(value, ' ')+1:], "="))
	return name, value, sent, err
}

func maskValues(header http.Header, sent *secrets.Set) {
	for _, values := range header {
		for i := range values {
			values[i] = sent.Mask(values[i])
		}
	}
}

// maskedBody is a response's body, or the connection after an upgrade.
type maskedBody struct {
	io.ReadCloser
	masked   io.Reader
	response *http.Response
	sent     *secrets.Set
}

func (b *maskedBody) Read(p []byte) (int, error) {
	n, err := b.masked.Read(p)
	if err != nil {
		maskValues(b.response.Trailer, b.sent)
	}
	return n, err
}

func (b *maskedBody) Write(p []byte) (int, error) {
	if upgraded, ok := b.ReadCloser.(io.Writer); ok {
		return upgraded.Write(p)
	}
	return 0, errors.ErrUnsupported
}
