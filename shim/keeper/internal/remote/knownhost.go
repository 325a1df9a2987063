package remote

import (
	"bytes"
	"fmt"
	"net"
	"os"
	"slices"
	"strings"

	"github.com/skeema/knownhosts"
	"golang.org/x/crypto/ssh"
)

// readKnownHosts loads known_hosts files. It refuses a byte-order mark, which the library would
// take for part of the first host's name.
func readKnownHosts(paths []string) (*knownhosts.HostKeyDB, error) {
	for _, path := range paths {
		// A file that can't be read is reported below.
		text, _ := os.ReadFile(path)
		if bytes.HasPrefix(text, []byte("\ufeff")) || bytes.HasPrefix(text, []byte("\xff\xfe")) {
			return nil, fmt.Errorf("known_hosts %s starts with a byte-order mark, "+
				"which ssh can't read either; save it as UTF-8 without one", path)
		}
	}
	hosts, err := knownhosts.NewDB(paths...)
	if err != nil {
		return nil, fmt.Errorf("reading known_hosts: %w", err)
	}
	return hosts, nil
}

// knownHost is what known_hosts says of one server.
type knownHost struct {
	hosts *knownhosts.HostKeyDB
	at    string
	// certifiedAs is the HOST:PORT under which a @cert-authority line covers it, or empty.
	certifiedAs string
}

func newKnownHost(hosts *knownhosts.HostKeyDB, at string) knownHost {
	// As in ssh, a line without a port counts if there is none with it.
	name, _, _ := net.SplitHostPort(at)
	for _, as := range []string{at, net.JoinHostPort(name, "22")} {
		if slices.ContainsFunc(hosts.HostKeys(as), func(key knownhosts.PublicKey) bool { return key.Cert }) {
			return knownHost{hosts, at, as}
		}
	}
	return knownHost{hosts, at, ""}
}

// algorithms returns the kinds of host key to ask for, best first. An authority may have certified
// a key of any kind, and the library would ask only for the authority's own.
func (h knownHost) algorithms() []string {
	known := h.hosts.HostKeyAlgorithms(h.at)
	if h.certifiedAs == "" {
		return known
	}
	all := ssh.SupportedAlgorithms().HostKeys
	certificates := slices.DeleteFunc(slices.Clone(all), func(name string) bool { return !strings.Contains(name, "-cert-") })
	return slices.Concat(certificates, known, all)
}

// check accepts a valid certificate from the host's authority, or a key that is listed itself.
func (h knownHost) check(_ string, address net.Addr, key ssh.PublicKey) error {
	verify := h.hosts.HostKeyCallback()
	if certificate, ok := key.(*ssh.Certificate); ok {
		key = certificate.Key
		if h.certifiedAs != "" {
			if err := verify(h.certifiedAs, address, certificate); err != nil && verify(h.at, address, key) != nil {
				return fmt.Errorf("the host certificate of %s is not valid: %w", h.at, err)
			}
			return nil
		}
	}
	switch err := verify(h.at, address, key); {
	case err != nil && h.certifiedAs != "":
		return fmt.Errorf("%s shows neither a certificate nor a known host key: %w", h.at, err)
	case knownhosts.IsHostUnknown(err):
		return fmt.Errorf("the host key of %s is not known; put it in ~/.ssh/known_hosts, "+
			"or in a file that the policy names as known_hosts", h.at)
	case knownhosts.IsHostKeyChanged(err):
		return fmt.Errorf("the host key of %s differs from the known one; "+
			"find out why before you change known_hosts", h.at)
	default:
		return err
	}
}
