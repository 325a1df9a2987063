package spec

import (
	"bytes"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const maxBundle = 4 << 20

func (s *Spec) addCertificates(src *source) error {
	for i, name := range src.Certificates {
		certificates, err := readCertificates(src.local(name))
		if err != nil {
			return src.Errorf("ca_certificates."+strconv.Itoa(i), "%w", err)
		}
		for _, der := range certificates {
			text := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
			if !slices.ContainsFunc(s.Certificates, func(other []byte) bool { return bytes.Equal(other, text) }) {
				s.Certificates = append(s.Certificates, text)
			}
		}
	}
	return nil
}

// readCertificates returns a file's certificates as DER. It reads both forms that browsers and
// Windows export: PEM and DER.
func readCertificates(path string) ([][]byte, error) {
	data, err := readUpTo(path, maxBundle+1)
	if err != nil {
		return nil, fmt.Errorf("%w; name a certificate's file, relative to the spec's folder", err)
	}
	if len(data) > maxBundle {
		return nil, errors.New("this file is past the limit of 4 MiB; name one that holds only certificates")
	}
	if _, err := x509.ParseCertificate(data); err == nil {
		return [][]byte{data}, nil
	}
	if data, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), data); err != nil {
		return nil, err
	}
	var certificates [][]byte
	for block, rest := pem.Decode(data); block != nil; block, rest = pem.Decode(rest) {
		if strings.Contains(block.Type, "PRIVATE KEY") {
			return nil, fmt.Errorf("%s holds a private key; name a file with the certificate alone", path)
		}
		if block.Type == "CERTIFICATE" {
			certificates = append(certificates, block.Bytes)
		}
	}
	if len(certificates) == 0 || len(certificates) != bytes.Count(data, []byte("BEGIN CERTIFICATE-")) {
		return nil, fmt.Errorf("%s is not a file of whole certificates; export them again as PEM", path)
	}
	return certificates, nil
}
