package remote

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/agent"

	"github.com/imgtool/imgtool/shim/secretfile"
)

// sshKeys names the files by which the two ends know each other. They are read for each connection,
// since a certificate may last only minutes, and some tools renew its key with it.
type sshKeys struct {
	// key is empty if the keeper's ssh agent signs.
	key        string
	knownHosts []string
}

// newSSHKeys checks the files that the policy names.
func newSSHKeys(key, knownHosts string) (*sshKeys, error) {
	k := &sshKeys{key, []string{knownHosts}}
	if knownHosts == "" {
		home, _ := os.UserHomeDir()
		usual := []string{filepath.Join("/", home, ".ssh/known_hosts"), "/etc/ssh/ssh_known_hosts"}
		k.knownHosts = slices.DeleteFunc(usual, func(path string) bool {
			_, err := os.Stat(path)
			return err != nil
		})
	} else if _, err := readKnownHosts(k.knownHosts); err != nil {
		return nil, err
	}
	if key != "" {
		_, err := readKey(key)
		return k, err
	}
	if os.Getenv("SSH_AUTH_SOCK") == "" {
		return nil, errors.New("an ssh URL needs credential.ssh_key, or an ssh agent beside the keeper")
	}
	return k, nil
}

// readKey loads a private key, after its certificate if that lies beside it. Like ssh, it passes
// over a certificate that can't be read or is another key's.
func readKey(path string) ([]ssh.Signer, error) {
	pem, err := secretfile.Read(path)
	if err != nil {
		return nil, fmt.Errorf("reading ssh_key: %w", err)
	}
	signer, err := ssh.ParsePrivateKey([]byte(pem))
	if _, locked := errors.AsType[*ssh.PassphraseMissingError](err); locked {
		return nil, fmt.Errorf("ssh_key %s has a passphrase; use a deploy key without one, "+
			"or load it into your ssh agent and leave ssh_key out", path)
	}
	if err != nil {
		return nil, fmt.Errorf("ssh_key %s is not a private key: %w", path, err)
	}
	text, _ := secretfile.Read(path + "-cert.pub")
	public, _, _, _, _ := ssh.ParseAuthorizedKey([]byte(text))
	if certificate, ok := public.(*ssh.Certificate); ok {
		if certified, err := ssh.NewCertSigner(certificate, signer); err == nil {
			return []ssh.Signer{certified, signer}, nil
		}
	}
	return []ssh.Signer{signer}, nil
}

// config returns the settings of a new connection to HOST:PORT. They are valid until ctx ends,
// which closes the connection to the ssh agent.
func (k *sshKeys) config(ctx context.Context, login, at string) (*ssh.ClientConfig, error) {
	hosts, err := readKnownHosts(k.knownHosts)
	if err != nil {
		return nil, err
	}
	signers := func() ([]ssh.Signer, error) { return readKey(k.key) }
	if k.key == "" {
		conn, err := new(net.Dialer).DialContext(ctx, "unix", os.Getenv("SSH_AUTH_SOCK"))
		if err != nil {
			return nil, fmt.Errorf("reaching the ssh agent: %w", err)
		}
		context.AfterFunc(ctx, func() { _ = conn.Close() })
		signers = agent.NewClient(conn).Signers
	}
	host := newKnownHost(hosts, at)
	return &ssh.ClientConfig{
		User: login, Auth: []ssh.AuthMethod{ssh.PublicKeysCallback(signers)},
		HostKeyCallback: host.check, HostKeyAlgorithms: host.algorithms(),
	}, nil
}
