package prove

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/moby/sys/atomicwriter"

	"github.com/imgtool/imgtool/internal/signing"
	"github.com/imgtool/imgtool/shim/receipt"
	"github.com/imgtool/imgtool/verify/internal/receiptsig"
)

// Destination makes the folder of receipts, and returns the file in it that a box's receipt goes
// to.
func Destination(dir, box string) (string, error) {
	if err := receipt.CheckBox(box); err != nil {
		return "", err
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return "", fmt.Errorf("making the folder of receipts: %w", err)
	}
	// Check this before the proofs run: a failing receipt that can't be written would leave an
	// earlier pass in place.
	probe, err := os.CreateTemp(dir, ".probe-")
	if err != nil {
		return "", fmt.Errorf("the folder of receipts is not writable: %w", err)
	}
	return filepath.Join(dir, box+".json"), errors.Join(probe.Close(), os.Remove(probe.Name()))
}

// Save replaces a receipt in one step, so that a reader never sees half of one. It removes the
// signature of the earlier one.
func Save(path string, r *receipt.Receipt) error {
	if err := replace(path, r.Encode()); err != nil {
		return err
	}
	if err := os.Remove(path + receiptsig.Suffix); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// SaveSigned is Save, and writes the receipt's signature beside it.
func SaveSigned(path string, r *receipt.Receipt, key *signing.PrivateKey) error {
	file, bundle, err := receiptsig.Sign(r, key)
	if err != nil {
		return fmt.Errorf("signing the receipt: %w", err)
	}
	// The receipt goes first, so that no failure leaves an earlier pass in place.
	if err := replace(path, file); err != nil {
		return err
	}
	return replace(path+receiptsig.Suffix, bundle)
}

func replace(path string, content []byte) error {
	if err := atomicwriter.WriteFile(path, content, 0o644); err != nil {
		return fmt.Errorf("writing %s: %w", path, err)
	}
	return nil
}
