package outbound

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"time"

	"github.com/imgtool/imgtool/shim/secretfile"
)

// Trusted is an HTTP transport for hosts that the operator has named, which may be private. It
// follows no redirect.
type Trusted struct {
	// transport is made on first use, since loading the system's certificates would slow every
	// start.
	transport func() *http.Transport
	// HTTP2 is a twin that offers HTTP/2. Git and LFS are faster without.
	HTTP2 *Trusted
}

// Trusted returns the transport that trusts the system's certificates and those in caFile, which
// may be empty.
func (n *Network) Trusted(caFile string) (*Trusted, error) {
	if known, found := n.trusted.Load(caFile); found {
		return known.(*Trusted), nil
	}
	var pem string
	if caFile != "" {
		var err error
		if pem, err = secretfile.Read(caFile); err != nil {
			return nil, fmt.Errorf("reading ca_file: %w", err)
		}
		if !x509.NewCertPool().AppendCertsFromPEM([]byte(pem)) {
			return nil, fmt.Errorf("ca_file %s holds no PEM certificate", caFile)
		}
	}
	t := &Trusted{transport: sync.OnceValue(func() *http.Transport { return n.newTransport(tlsConfigWith(pem)) })}
	t.HTTP2 = &Trusted{transport: sync.OnceValue(func() *http.Transport {
		transport := n.newTransport(tlsConfigWith(pem))
		// Without pings, a connection that died in silence would take every later request.
		transport.ForceAttemptHTTP2, transport.HTTP2 = true, &http.HTTP2Config{SendPingTimeout: 5 * time.Minute}
		return transport
	})}
	n.trusted.Store(caFile, t)
	return t, nil
}

func tlsConfigWith(pem string) *tls.Config {
	if pem == "" {
		return nil
	}
	roots, err := x509.SystemCertPool()
	if err != nil {
		roots = x509.NewCertPool()
	}
	roots.AppendCertsFromPEM([]byte(pem))
	return &tls.Config{RootCAs: roots}
}

// TLSConfig returns the transport's certificates, for another transport. It may be nil.
func (t *Trusted) TLSConfig() *tls.Config { return t.transport().TLSClientConfig }

// RoundTrip sends one request.
func (t *Trusted) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := t.transport().RoundTrip(request)
	if _, untrusted := errors.AsType[*tls.CertificateVerificationError](err); untrusted {
		err = fmt.Errorf("%w; if its authority is a private one, name it as ca_file in the policy", err)
	}
	return response, err
}
