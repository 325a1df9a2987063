package authority

import (
	"crypto/x509"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestItCanVouchForItsOwnHostAlone(t *testing.T) {
	hosts := []string{"api.example.com", "www.example.com", "192.0.2.1", "192.0.2.2", "2001:db8::1"}
	for _, own := range hosts {
		a, err := New([]string{own})
		require.NoError(t, err)
		roots := x509.NewCertPool()
		require.True(t, roots.AppendCertsFromPEM(a.PEM))
		for _, host := range hosts {
			config, err := a.Server(host)
			require.NoError(t, err)
			leaf, err := x509.ParseCertificate(config.Certificates[0].Certificate[0])
			require.NoError(t, err)
			_, err = leaf.Verify(x509.VerifyOptions{Roots: roots, DNSName: host})
			require.Equal(t, host == own, err == nil, "%s by the authority of %s", host, own)
		}
	}
}
