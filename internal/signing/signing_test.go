package signing

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/opencontainers/go-digest"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"
)

func write(t *testing.T, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "key")
	require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func encode(kind string, content []byte) string {
	return string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: content}))
}

// plainKey returns a new private key as openssl ecparam -genkey writes it.
func plainKey(t *testing.T, curve elliptic.Curve) string {
	t.Helper()
	key, err := ecdsa.GenerateKey(curve, rand.Reader)
	require.NoError(t, err)
	der, err := x509.MarshalECPrivateKey(key)
	require.NoError(t, err)
	return encode("EC PARAMETERS", []byte{6}) + encode("EC PRIVATE KEY", der)
}

func newKey(t *testing.T) *PrivateKey {
	t.Helper()
	key, err := LoadPrivate(write(t, plainKey(t, elliptic.P256())))
	require.NoError(t, err)
	return key
}

func TestGenerate(t *testing.T) {
	t.Setenv(PasswordVariable, "right")
	require.ErrorContains(t, Generate(t.TempDir()+"/"), "no name for a key")
	name := filepath.Join(t.TempDir(), "team")
	require.NoError(t, Generate(name))
	info, err := os.Stat(name + ".key")
	require.NoError(t, err)
	assert.Equal(t, os.FileMode(0o600), info.Mode())

	require.ErrorContains(t, Generate(name), "team.key exists")
	private, err := LoadPrivate(name + ".key")
	require.NoError(t, err)
	t.Setenv(PasswordVariable, "wrong")
	_, err = LoadPrivate(name + ".key")
	require.ErrorContains(t, err, PasswordVariable)

	require.NoError(t, os.Remove(name+".key"))
	require.ErrorContains(t, Generate(name), "team.pub exists")
	assert.NoFileExists(t, name+".key")
	public, err := LoadPublic(name + ".pub")
	require.NoError(t, err)
	assert.Equal(t, private.Public().ID(), public.ID())
}

func TestKeyFiles(t *testing.T) {
	key := newKey(t).Public()
	text := encode(publicPEM, key.der)
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text)
	require.NoError(t, err)
	for _, variant := range []string{"\ufeff" + text, strings.ReplaceAll(text, "\n", "\r\n"), utf16, strings.ReplaceAll("\n"+text, "\n", " \n  ")} {
		loaded, err := LoadPublic(write(t, variant))
		require.NoError(t, err)
		assert.Equal(t, key.ID(), loaded.ID())
	}
	for content, want := range map[string]string{
		"":                             "holds no key",
		text + text:                    "holds 2 PEM blocks",
		encode(publicPEM, key.der[1:]): "damaged",
		plainKey(t, elliptic.P256()):   "expected a public key",
	} {
		_, err := LoadPublic(write(t, content))
		assert.ErrorContains(t, err, want)
	}
	_, err = LoadPrivate(write(t, text))
	assert.ErrorContains(t, err, "expected a private key")
	_, err = LoadPrivate(write(t, plainKey(t, elliptic.P384())))
	assert.ErrorIs(t, err, errKeyKind)
}

func TestVerify(t *testing.T) {
	const kind = "https://example.com/claim/v1"
	key, subject := newKey(t), digest.FromString("image")
	statement := Statement{subject, kind, json.RawMessage(`{"passed":false}`)}
	data, err := key.Sign(statement)
	require.NoError(t, err)
	again, err := key.Sign(statement)
	require.NoError(t, err)
	assert.Equal(t, data, again)

	predicate, err := key.Public().Verify(data, subject, kind)
	require.NoError(t, err)
	assert.Equal(t, statement.Predicate, predicate)

	_, err = newKey(t).Public().Verify(data, subject, kind)
	assert.ErrorIs(t, err, ErrSignature)
	for _, other := range []digest.Digest{digest.FromString("other"), ""} {
		_, err = key.Public().Verify(data, other, kind)
		assert.ErrorContains(t, err, "signed for something other than")
	}
	_, err = key.Public().Verify(data, subject, "https://example.com/other/v1")
	assert.ErrorContains(t, err, "signed as")
	for _, other := range []string{"", "{}", "null"} {
		_, err = key.Public().Verify([]byte(other), subject, kind)
		assert.ErrorContains(t, err, "not a Sigstore bundle")
	}

	var bundle bundleJSON
	require.NoError(t, json.Unmarshal(data, &bundle))
	bundle.Envelope.Payload = bytes.Replace(bundle.Envelope.Payload, []byte("false"), []byte("true"), 1)
	edited, err := json.Marshal(bundle)
	require.NoError(t, err)
	_, err = key.Public().Verify(edited, subject, kind)
	assert.ErrorIs(t, err, ErrSignature)
}

func TestVerifySimple(t *testing.T) {
	key, subject := newKey(t), digest.FromString("image")
	verify := func(signer *PrivateKey, kind string, signed digest.Digest) error {
		payload := fmt.Appendf(nil, `{"critical":{"type":%q,"image":{"docker-manifest-digest":%q}}}`, kind, signed)
		sum := sha256.Sum256(payload)
		signature, err := ecdsa.SignASN1(rand.Reader, signer.key, sum[:])
		require.NoError(t, err)
		return key.Public().VerifySimple(payload, base64.StdEncoding.EncodeToString(signature), subject)
	}
	const kind = "cosign container image signature"
	assert.NoError(t, verify(key, kind, subject))
	assert.ErrorIs(t, verify(newKey(t), kind, subject), ErrSignature)
	assert.ErrorContains(t, verify(key, "a note", subject), "signed as")
	assert.ErrorContains(t, verify(key, kind, digest.FromString("other")), "signed for something other than")
}
