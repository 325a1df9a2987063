// Package signing makes and checks signatures in cosign's formats: ECDSA P-256 keys in PEM files,
// and Sigstore bundles that hold one signed in-toto statement. It uses no network.
package signing

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/secure-systems-lab/go-securesystemslib/encrypted"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// PasswordVariable names the environment variable that holds a private key's password. Unset, it
// stands for the empty password.
const PasswordVariable = "COSIGN_PASSWORD"

const (
	publicPEM    = "PUBLIC KEY"
	encryptedPEM = "ENCRYPTED SIGSTORE PRIVATE KEY"
	maxKeyFile   = 1 << 20
)

// lineBreak matches a line's end in any system's form, with the spaces that pasting leaves around it.
var lineBreak = regexp.MustCompile(`\s*[\r\n]\s*`)

// PublicKey checks signatures.
type PublicKey struct {
	key *ecdsa.PublicKey
	der []byte
}

// PrivateKey makes signatures.
type PrivateKey struct {
	key    *ecdsa.PrivateKey
	public *PublicKey
}

// ID returns the key's SHA-256 in base64, which is how a bundle names its key.
func (k *PublicKey) ID() string {
	sum := sha256.Sum256(k.der)
	return base64.StdEncoding.EncodeToString(sum[:])
}

// MarshalText returns the key as its file holds it.
func (k *PublicKey) MarshalText() ([]byte, error) {
	return pem.EncodeToMemory(&pem.Block{Type: publicPEM, Bytes: k.der}), nil
}

// UnmarshalText reads what MarshalText wrote.
func (k *PublicKey) UnmarshalText(text []byte) error {
	block, _ := pem.Decode(text)
	if block == nil {
		return errors.New("the public key is not in PEM")
	}
	key, err := parsePublic(block)
	if err == nil {
		*k = *key
	}
	return err
}

// Public returns the key that checks k's signatures.
func (k *PrivateKey) Public() *PublicKey { return k.public }

// Generate writes a new pair of keys to name.key and name.pub. If either file exists, it changes
// nothing.
func Generate(name string) error {
	if _, file := filepath.Split(name); strings.Trim(file, ".") == "" {
		return fmt.Errorf("%q is no name for a key; give one such as team or keys/team", name)
	}
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return err
	}
	public, err := newPublicKey(key.Public())
	if err != nil {
		return err
	}
	der, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return err
	}
	sealed, err := encrypted.Encrypt(der, []byte(os.Getenv(PasswordVariable)))
	if err != nil {
		return err
	}
	if err := createPEM(name+".key", 0o600, encryptedPEM, sealed); err != nil {
		return err
	}
	if err := createPEM(name+".pub", 0o644, publicPEM, public.der); err != nil {
		return errors.Join(err, os.Remove(name+".key"))
	}
	return nil
}

func createPEM(path string, mode os.FileMode, kind string, content []byte) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if errors.Is(err, os.ErrExist) {
		return fmt.Errorf("%s exists, and a key is never overwritten; choose another name", path)
	} else if err != nil {
		return err
	}
	err = errors.Join(pem.Encode(file, &pem.Block{Type: kind, Bytes: content}), file.Sync(), file.Close())
	if err != nil {
		return errors.Join(err, os.Remove(path))
	}
	return nil
}

// LoadPublic reads a public key's file.
func LoadPublic(path string) (*PublicKey, error) { return load(path, parsePublic) }

// LoadPrivate reads a private key's file: one from Generate or cosign, or a plain one from OpenSSL.
func LoadPrivate(path string) (*PrivateKey, error) { return load(path, parsePrivate) }

func load[K any](path string, parse func(*pem.Block) (*K, error)) (*K, error) {
	if path == "" {
		return nil, errors.New("the name of the key's file is empty")
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("reading the key: %w", err)
	}
	defer file.Close()
	decoder := unicode.BOMOverride(transform.Nop)
	text, err := io.ReadAll(transform.NewReader(io.LimitReader(file, maxKeyFile), decoder))
	if err != nil {
		return nil, fmt.Errorf("reading the key: %w", err)
	}
	text = lineBreak.ReplaceAll(bytes.TrimSpace(text), []byte("\n"))
	var blocks []*pem.Block
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		if block.Type != "EC PARAMETERS" { // openssl ecparam writes these before the key
			blocks = append(blocks, block)
		}
	}
	switch {
	case len(blocks) == 0:
		return nil, fmt.Errorf("%s holds no key: expected PEM, with its -----BEGIN and -----END lines "+
			"and base64 between them", path)
	case len(blocks) > 1:
		return nil, fmt.Errorf("%s holds %d PEM blocks; give a file with one key", path, len(blocks))
	}
	key, err := parse(blocks[0])
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return key, nil
}

func parsePublic(block *pem.Block) (*PublicKey, error) {
	if block.Type != publicPEM {
		return nil, fmt.Errorf("expected a public key, such as NAME.pub, but it begins %q", block.Type)
	}
	key, err := x509.ParsePKIXPublicKey(block.Bytes)
	if err != nil {
		return nil, fmt.Errorf("the key is damaged: %w", err)
	}
	return newPublicKey(key)
}

var errKeyKind = errors.New("only ECDSA P-256 keys are supported; imgtool keygen makes one")

func newPublicKey(parsed any) (*PublicKey, error) {
	key, ok := parsed.(*ecdsa.PublicKey)
	if !ok || key.Curve != elliptic.P256() {
		return nil, errKeyKind
	}
	der, err := x509.MarshalPKIXPublicKey(key)
	return &PublicKey{key, der}, err
}

func parsePrivate(block *pem.Block) (*PrivateKey, error) {
	var parsed any
	var err error
	switch block.Type {
	case encryptedPEM, "ENCRYPTED COSIGN PRIVATE KEY":
		der, wrong := encrypted.Decrypt(block.Bytes, []byte(os.Getenv(PasswordVariable)))
		if wrong != nil {
			return nil, fmt.Errorf("%s; is the key's password in %s?",
				strings.TrimPrefix(wrong.Error(), "encrypted: "), PasswordVariable)
		}
		parsed, err = x509.ParsePKCS8PrivateKey(der)
	case "PRIVATE KEY":
		parsed, err = x509.ParsePKCS8PrivateKey(block.Bytes)
	case "EC PRIVATE KEY":
		parsed, err = x509.ParseECPrivateKey(block.Bytes)
	default:
		return nil, fmt.Errorf("expected a private key from imgtool keygen or cosign, such as NAME.key, "+
			"but it begins %q", block.Type)
	}
	if err != nil {
		return nil, fmt.Errorf("the key is damaged: %w", err)
	}
	key, ok := parsed.(*ecdsa.PrivateKey)
	if !ok {
		return nil, errKeyKind
	}
	public, err := newPublicKey(key.Public())
	return &PrivateKey{key, public}, err
}
