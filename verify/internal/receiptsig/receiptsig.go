// Package receiptsig signs receipts and checks their signatures. A signature is a Sigstore bundle
// in a file beside the receipt. It covers the receipt as Encode writes it, so a copy whose line ends
// or encoding changed on the way still passes.
package receiptsig

import (
	"encoding/json"

	"github.com/opencontainers/go-digest"

	"github.com/imgtool/imgtool/internal/signing"
	"github.com/imgtool/imgtool/shim/receipt"
)

// Suffix follows the name of a receipt's file in the name of its signature's.
const Suffix = ".sigstore"

// predicateType keeps any other signature by the same key from passing as a receipt's.
const predicateType = "urn:deny-gate:receipt:v1"

// Sign returns a receipt's file and its signature's.
func Sign(r *receipt.Receipt, key *signing.PrivateKey) (file, bundle []byte, err error) {
	// Output that is not UTF-8 is encoded in one way now, and in another once it has been read.
	var read receipt.Receipt
	if err := json.Unmarshal(r.Encode(), &read); err != nil {
		return nil, nil, err
	}
	file = read.Encode()
	bundle, err = key.Sign(signing.Statement{Subject: digest.FromBytes(file), PredicateType: predicateType})
	return file, bundle, err
}

// Verify checks that the bundle is the key's signature of the receipt.
func Verify(r *receipt.Receipt, bundle []byte, key *signing.PublicKey) error {
	_, err := key.Verify(bundle, digest.FromBytes(r.Encode()), predicateType)
	return err
}
