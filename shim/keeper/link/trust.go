package link

import (
	"crypto/sha1" //nolint:gosec // Java's key store format ends in one
	"encoding/binary"
	"encoding/pem"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"unicode/utf16"
)

// systemBundles are where Linux distributions keep their certificate authorities.
var systemBundles = []string{
	"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem",
	"/etc/ssl/certs/ca-bundle.crt", "/etc/ssl/cert.pem",
}

var (
	// bundleVariables name a file that replaces a client's own authorities. The readers of the
	// first two rarely bring any.
	bundleVariables = []string{
		"GIT_SSL_CAINFO", "SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "NIX_SSL_CERT_FILE",
		"CARGO_HTTP_CAINFO", "AWS_CA_BUNDLE", "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
	}
	// extraVariables name a file that adds to them.
	extraVariables = []string{"NODE_EXTRA_CA_CERTS", "DENO_CERT"}
)

// trust is a folder of files that hold the keeper's certificate authority.
type trust struct {
	folder string
	// files has a file for each variable.
	files map[string]string
	// javaStore may be empty.
	javaStore string
}

// writeTrust writes the authority, along with what the system and each variable trusted before.
func writeTrust(authority string) (t trust, err error) {
	if authority == "" {
		return t, nil
	}
	// Agents and their tests empty /tmp.
	if t.folder, err = os.MkdirTemp("/dev/shm", "deny-gate-"); err != nil {
		if t.folder, err = os.MkdirTemp("", "deny-gate-"); err != nil {
			return t, err
		}
	}
	write := func(name string, body []byte, variables []string) string {
		name = filepath.Join(t.folder, name)
		err = errors.Join(err, os.WriteFile(name, body, 0o644))
		for _, variable := range variables {
			t.files[variable] = name
		}
		return name
	}
	t.files = map[string]string{}
	write("extra.pem", append(readAll(filesOf(extraVariables)), authority...), extraVariables)

	sources := filesOf(bundleVariables)
	if i := slices.IndexFunc(systemBundles, exists); i >= 0 {
		sources = append(sources, systemBundles[i])
	}
	roots := readAll(sources)
	bundle := append(roots, authority...) //nolint:gocritic // only the length of roots is used again
	if len(roots) == 0 {
		// Such a bundle would take their own authorities from the clients that bring some.
		write("bundle.pem", bundle, bundleVariables[:2])
		return t, err
	}
	write("bundle.pem", bundle, bundleVariables)
	t.javaStore = write("bundle.jks", javaKeyStore(bundle), nil)
	return t, err
}

// add appends an authority to the files.
func (t trust) add(authority string) (err error) {
	// A client must never read half a file.
	replace := func(name string, body []byte) {
		failure := os.WriteFile(name+".new", body, 0o644)
		if failure == nil {
			failure = os.Rename(name+".new", name)
		}
		err = errors.Join(err, failure)
	}
	var body []byte
	for _, variable := range []string{extraVariables[0], bundleVariables[0]} {
		body = append(readAll([]string{t.files[variable]}), authority...)
		replace(t.files[variable], body)
	}
	if t.javaStore != "" {
		replace(t.javaStore, javaKeyStore(body))
	}
	return err
}

func exists(name string) bool {
	_, err := os.Stat(name)
	return err == nil
}

func filesOf(variables []string) (names []string) {
	for _, variable := range variables {
		names = append(names, os.Getenv(variable))
	}
	return names
}

// readAll joins those of the files that are regular and readable.
func readAll(names []string) (text []byte) {
	for _, name := range slices.Compact(slices.Sorted(slices.Values(names))) {
		if info, err := os.Stat(name); err == nil && info.Mode().IsRegular() {
			body, _ := os.ReadFile(name)
			text = append(append(text, body...), '\n')
		}
	}
	return text
}

// javaKeyStore returns PEM certificates as a JKS file with Java's usual password.
func javaKeyStore(bundle []byte) []byte {
	order := binary.BigEndian
	text := func(to []byte, s string) []byte { return append(order.AppendUint16(to, uint16(len(s))), s...) }
	const magic, version, trustedCertificate = 0xfeedfeed, 2, 2
	store, count := order.AppendUint32(order.AppendUint32(order.AppendUint32(nil, magic), version), 0), 0
	for block, rest := pem.Decode(bundle); block != nil; block, rest = pem.Decode(rest) {
		if block.Type == "CERTIFICATE" {
			count++
			store = text(order.AppendUint32(store, trustedCertificate), strconv.Itoa(count))
			store = text(order.AppendUint64(store, 0), "X.509") // after the date
			store = append(order.AppendUint32(store, uint32(len(block.Bytes))), block.Bytes...)
		}
	}
	order.PutUint32(store[8:], uint32(count))
	password, _ := binary.Append(nil, order, utf16.Encode([]rune("changeit")))
	sum := sha1.Sum(slices.Concat(password, []byte("Mighty Aphrodite"), store)) //nolint:gosec // see above
	return append(store, sum[:]...)
}
