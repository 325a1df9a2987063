package keeper

import (
	"crypto/tls"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"sync"

	"github.com/imgtool/imgtool/shim/keeper/internal/authority"
)

// certificates are the keeper's certificate authorities. A host keeps its first one, since a running
// client trusts only those that were there when it started.
type certificates struct {
	pem    string
	byName map[string]*authority.Authority
}

// addCertificates makes one more authority for the hosts that have none.
func (k *Keeper) addCertificates(a *access) error {
	c, names := &a.certificates, map[string]*authority.Authority{}
	for _, h := range a.hosts {
		if name := h.target.Host; h.scheme == "https" {
			h.tls = sync.OnceValues(func() (*tls.Config, error) { return c.byName[name].Server(name) })
			if c.byName[name] == nil {
				names[name] = nil
			}
		}
	}
	// A named run has one even for no host, so that its clients read the files that a later one goes into.
	if len(names) == 0 && (!k.isNamed || c.pem != "") {
		return nil
	}
	added, err := authority.New(slices.Sorted(maps.Keys(names)))
	if err != nil {
		return fmt.Errorf("making the keeper's certificate authority: %w", err)
	}
	for name := range names {
		names[name] = added
	}
	maps.Copy(names, c.byName)
	c.pem, c.byName = c.pem+string(added.PEM), names
	return nil
}

// writeAuthority writes in place, since the file is mounted. Its text only grows.
func (k *Keeper) writeAuthority(a *access) error {
	if k.authorityFile == "" {
		return nil
	}
	file, err := os.OpenFile(k.authorityFile, os.O_WRONLY|os.O_CREATE, 0o600)
	if err == nil {
		_, err = file.WriteString(a.certificates.pem)
		err = errors.Join(err, file.Chmod(0o644), file.Close())
	}
	if err != nil {
		return fmt.Errorf("writing the keeper's certificate: %w", err)
	}
	return nil
}

// Authority returns the PEM certificate that a container's clients must trust, or nil if the keeper
// ends no TLS. The entrypoint gets it from the keeper; a launcher needs it only to mount it.
func (k *Keeper) Authority() []byte { return append([]byte(nil), k.access.Load().certificates.pem...) }
