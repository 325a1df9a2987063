package clearance_test

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/opencontainers/go-digest"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/internal/signing"
	"github.com/imgtool/imgtool/shim/receipt"
	"github.com/imgtool/imgtool/verify/clearance"
	"github.com/imgtool/imgtool/verify/prove"
)

// newSignedFixture gives each box a key that has signed its receipt. The keys have no password,
// since opening one that has takes long.
func newSignedFixture(t *testing.T) *fixture {
	t.Helper()
	f := newFixture(t)
	f.terms.Keys = t.TempDir()
	for _, name := range f.terms.Boxes {
		key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
		require.NoError(t, err)
		private, err := x509.MarshalPKCS8PrivateKey(key)
		require.NoError(t, err)
		public, err := x509.MarshalPKIXPublicKey(key.Public())
		require.NoError(t, err)
		f.put(f.keyFile(name+".key"), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private}))
		f.put(f.keyFile(name+".pub"), pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: public}))
		f.sign(name, name)
	}
	return f
}

func (f *fixture) keyFile(name string) string  { return filepath.Join(f.terms.Keys, name) }
func (f *fixture) signature(box string) string { return f.path(box) + ".sigstore" }

func (f *fixture) put(path string, content []byte) {
	require.NoError(f.t, os.WriteFile(path, content, 0o600))
}

func (f *fixture) get(path string) []byte {
	content, err := os.ReadFile(path)
	require.NoError(f.t, err)
	return content
}

func (f *fixture) key(box string) *signing.PrivateKey {
	key, err := signing.LoadPrivate(f.keyFile(box + ".key"))
	require.NoError(f.t, err)
	return key
}

func (f *fixture) receipt(box string) *receipt.Receipt {
	r, err := receipt.Read(bytes.NewReader(f.get(f.path(box))))
	require.NoError(f.t, err)
	return r
}

func (f *fixture) sign(box, signer string) {
	require.NoError(f.t, prove.SaveSigned(f.path(box), f.receipt(box), f.key(signer)))
}

func TestSignedReceiptsAreCleared(t *testing.T) {
	f := newSignedFixture(t)
	for _, path := range []string{f.path("a"), f.signature("a"), f.keyFile("a.pub")} {
		f.put(path, append([]byte("\ufeff"), bytes.ReplaceAll(append(f.get(path), '\n'), []byte("\n"), []byte("\r\n"))...))
	}
	r := f.receipt("b")
	r.Proofs[0].Output = "not UTF-8: \xff"
	require.NoError(t, prove.SaveSigned(f.path("b"), r, f.key("b")))

	require.True(t, f.table().Cleared(), "%s", f.table().Text())
	f.shows("complete, passing, signed receipt", "only if its box's key signed it", "c.pub")
	assert.NotContains(t, string(f.table().Text()), "Not read")
	assert.Equal(t, f.key("c").Public().ID(), f.json().Boxes[2].Receipt.SignedBy)

	require.NoError(t, os.CopyFS(f.dir, os.DirFS(f.terms.Keys)))
	f.terms.Keys = f.dir + "/."
	f.shows("The keys lie in the folder of receipts")

	f.terms.Keys = ""
	f.shows("complete, passing receipt", "No signature was checked")
	assert.Empty(t, f.json().Boxes[2].Receipt.SignedBy)
}

func TestAReceiptThatItsBoxDidNotSignIsRefused(t *testing.T) {
	for _, test := range []struct {
		boxes, reason string
		change        func(*fixture)
	}{
		{"b", "it is unsigned", func(f *fixture) { require.NoError(t, prove.Save(f.path("b"), f.receipt("b"))) }},
		{"b", "it was edited", func(f *fixture) { f.write("b", func(r *receipt.Receipt) { r.Time = now }) }},
		{"b", "it is signed by a.pub, not by b.pub", func(f *fixture) { f.sign("b", "a") }},
		{"b", `it is the receipt of the box "a"`, func(f *fixture) {
			f.put(f.path("b"), f.get(f.path("a")))
			f.put(f.signature("b"), f.get(f.signature("a")))
		}},
		{"b", "is not its signature by b.pub", func(f *fixture) { f.put(f.signature("b"), f.get(f.signature("a"))) }},
		{"a, b", "b.pub and a.pub are one key", func(f *fixture) {
			f.put(f.keyFile("b.pub"), append(f.get(f.keyFile("a.pub")), '\n'))
			f.sign("b", "a")
		}},
		{"b", "b.pub and unlisted.pub are one key", func(f *fixture) { f.put(f.keyFile("unlisted.pub"), f.get(f.keyFile("b.pub"))) }},
		{"b", `signed as "https://sigstore.dev/cosign/sign/v1"`, func(f *fixture) {
			// An image's signature, for the very digest that the receipt has.
			bundle, err := f.key("b").Sign(signing.Statement{
				Subject: digest.FromBytes(f.get(f.path("b"))), PredicateType: "https://sigstore.dev/cosign/sign/v1",
			})
			require.NoError(t, err)
			f.put(f.signature("b"), bundle)
		}},
		{"b", "not a Sigstore bundle", func(f *fixture) { f.put(f.signature("b"), nil) }},
		{"b", "its box has no key", func(f *fixture) { require.NoError(t, os.Remove(f.keyFile("b.pub"))) }},
		{"b", "expected a public key", func(f *fixture) { f.put(f.keyFile("b.pub"), f.get(f.keyFile("b.key"))) }},
		{"a, b", "not a regular file", func(f *fixture) {
			for _, path := range []string{f.keyFile("a.pub"), f.signature("b")} {
				require.NoError(t, os.Remove(path))
				require.NoError(t, syscall.Mkfifo(path, 0o600))
			}
		}},
	} {
		f := newSignedFixture(t)
		test.change(f)
		f.requireNotCleared(test.boxes, test.reason)
	}
}

// The sample is from imgtool prove --policy --key, with a made-up machine. Never write it anew.
func TestASignedReceiptOfVersion3StillClears(t *testing.T) {
	const dir = "../../shim/receipt/testdata"
	table, err := clearance.Assess(dir, clearance.Terms{Boxes: []string{"v3"}, Now: now, MaxAge: 100_000 * time.Hour, Keys: dir})
	require.NoError(t, err)
	assert.True(t, table.Cleared(), "%s", table.Text())
	assert.Contains(t, string(table.Text()), "https://api.example.com/v1/ (GET)")
}
