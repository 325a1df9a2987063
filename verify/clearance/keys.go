package clearance

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/imgtool/imgtool/internal/signing"
	"github.com/imgtool/imgtool/shim/receipt"
	"github.com/imgtool/imgtool/verify/internal/receiptsig"
)

// maxBundle is far more than a signature's file has.
const maxBundle = 1 << 20

// keyring is a folder that holds BOX.pub for each box.
type keyring struct {
	dir    string
	keys   map[string]*signing.PublicKey
	faults map[string]error
}

// readKeyring reads every key, since the owner of any one of them might sign for another box.
func readKeyring(dir string) (*keyring, error) {
	files, err := os.ReadDir(dir)
	if err != nil {
		return nil, fmt.Errorf("reading the folder of keys: %w", err)
	}
	k := &keyring{dir, map[string]*signing.PublicKey{}, map[string]error{}}
	for _, file := range files {
		name, isKey := strings.CutSuffix(file.Name(), ".pub")
		if !isKey {
			continue
		}
		path := filepath.Join(dir, file.Name())
		if err := requireRegular(path); err != nil {
			k.faults[name] = fmt.Errorf("%s: %w", path, err)
		} else if key, err := signing.LoadPublic(path); err != nil {
			k.faults[name] = err
		} else {
			k.keys[name] = key
		}
	}
	return k, nil
}

// keyOf returns the key that is a box's and no other's.
func (k *keyring) keyOf(box string) (*signing.PublicKey, error) {
	if err := k.faults[box]; err != nil {
		return nil, fmt.Errorf("its box's key can't be used: %w", err)
	}
	key := k.keys[box]
	if key == nil {
		return nil, fmt.Errorf("its box has no key: there is no %s", filepath.Join(k.dir, box+".pub"))
	}
	for _, other := range slices.Sorted(maps.Keys(k.keys)) {
		if other != box && k.keys[other].ID() == key.ID() {
			return nil, fmt.Errorf("%s.pub and %s.pub are one key, so either box can sign for the other; "+
				"give each its own with imgtool keygen", box, other)
		}
	}
	return key, nil
}

// verify checks that the receipt, which was read from path, was signed by its own box. It returns
// the key's ID.
func (k *keyring) verify(r *receipt.Receipt, path string) (string, error) {
	key, err := k.keyOf(r.Box)
	if err != nil {
		return "", err
	}
	path += receiptsig.Suffix
	bundle, err := readBundle(path)
	if errors.Is(err, fs.ErrNotExist) {
		return "", fmt.Errorf("it is unsigned: there is no %s; run imgtool prove --key FILE, and copy both files", path)
	} else if err != nil {
		return "", fmt.Errorf("reading %s: %w", path, err)
	}
	if err = receiptsig.Verify(r, bundle, key); err == nil {
		return key.ID(), nil
	}
	for _, other := range slices.Sorted(maps.Keys(k.keys)) {
		if receiptsig.Verify(r, bundle, k.keys[other]) == nil {
			return "", fmt.Errorf("it is signed by %s.pub, not by %s.pub", other, r.Box)
		}
	}
	return "", fmt.Errorf("it was edited, or %s is not its signature by %s.pub: %w", filepath.Base(path), r.Box, err)
}

func readBundle(path string) ([]byte, error) {
	file, err := openRegular(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(transform.NewReader(io.LimitReader(file, maxBundle), unicode.BOMOverride(transform.Nop)))
}

// isIn reports whether the keys lie in that folder.
func (k *keyring) isIn(dir string) bool {
	own, ownErr := os.Stat(k.dir)
	other, otherErr := os.Stat(dir)
	return ownErr == nil && otherErr == nil && os.SameFile(own, other)
}
