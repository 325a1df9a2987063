// Package authority is the certificate authority with which a keeper ends TLS. Its key exists only
// in the keeper's memory, and it can vouch for the keeper's own hosts alone.
package authority

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"time"
)

// Authority issues certificates.
type Authority struct {
	// PEM is the certificate that clients have to trust.
	PEM []byte

	root *x509.Certificate
	key  *ecdsa.PrivateKey
}

// New makes an authority that is name-constrained to these names and addresses.
func New(hosts []string) (*Authority, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	root := template(pkix.Name{CommonName: "deny-gate keeper"})
	root.IsCA, root.MaxPathLenZero, root.KeyUsage = true, true, x509.KeyUsageCertSign
	root.PermittedDNSDomainsCritical = true
	for _, host := range hosts {
		if ip := parseIP(host); ip != nil {
			root.PermittedIPRanges = append(root.PermittedIPRanges, network(ip, 8*len(ip)))
		} else {
			root.PermittedDNSDomains = append(root.PermittedDNSDomains, host)
		}
	}
	// A kind of name with no constraint would be allowed in full.
	if root.PermittedDNSDomains == nil {
		root.PermittedDNSDomains = []string{"invalid"}
	}
	if root.PermittedIPRanges == nil {
		root.ExcludedIPRanges = []*net.IPNet{network(net.IPv4zero.To4(), 0), network(net.IPv6zero, 0)}
	}
	der, err := x509.CreateCertificate(rand.Reader, root, root, &key.PublicKey, key)
	if err != nil {
		return nil, err
	}
	// Parsing gives the key's identifier, which the leaves must repeat for Python.
	root, err = x509.ParseCertificate(der)
	return &Authority{pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}), root, key}, err
}

// Server returns the configuration of a TLS server for one host.
func (a *Authority) Server(host string) (*tls.Config, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	// GnuTLS would hold a common name to the constraints.
	leaf := template(pkix.Name{Organization: []string{"deny-gate keeper"}})
	leaf.KeyUsage, leaf.ExtKeyUsage = x509.KeyUsageDigitalSignature, []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}
	if ip := parseIP(host); ip != nil {
		leaf.IPAddresses = []net.IP{ip}
	} else {
		leaf.DNSNames = []string{host}
	}
	der, err := x509.CreateCertificate(rand.Reader, leaf, a.root, &key.PublicKey, a.key)
	return &tls.Config{Certificates: []tls.Certificate{{Certificate: [][]byte{der}, PrivateKey: key}}}, err
}

// template is valid for longer than any keeper runs, also for a container whose clock is behind.
func template(subject pkix.Name) *x509.Certificate {
	return &x509.Certificate{
		Subject: subject, BasicConstraintsValid: true,
		NotBefore: time.Now().AddDate(0, 0, -1), NotAfter: time.Now().AddDate(10, 0, 0),
	}
}

func parseIP(host string) net.IP {
	ip := net.ParseIP(host)
	if short := ip.To4(); short != nil {
		return short
	}
	return ip
}

func network(ip net.IP, bits int) *net.IPNet {
	return &net.IPNet{IP: ip, Mask: net.CIDRMask(bits, 8*len(ip))}
}
