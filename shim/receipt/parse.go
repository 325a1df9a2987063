package receipt

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/imgtool/imgtool/shim/internal/refusaltext"
)

// MaxSize is the most that Read takes. A receipt under the default policy has about 30 kB.
const MaxSize = 8 << 20

// Read returns the one receipt in a file. Lines of a container's log may stand before and after
// it. Whatever could be read in two ways is an error: a second receipt, a repeated or unknown key.
func Read(file io.Reader) (*Receipt, error) {
	decoded := transform.NewReader(file, unicode.BOMOverride(unicode.UTF8.NewDecoder()))
	text, err := io.ReadAll(io.LimitReader(decoded, MaxSize+1))
	if err != nil {
		return nil, err
	}
	if len(text) > MaxSize {
		return nil, fmt.Errorf("it is larger than the %d MiB that a receipt may have", MaxSize>>20)
	}
	object, err := cutObject(text)
	if err != nil {
		return nil, err
	}
	return decode(object)
}

func cutObject(text []byte) (json.RawMessage, error) {
	if line, refused := refusaltext.Find(string(text)); refused {
		return nil, fmt.Errorf("the launch was refused [%s]: %s", line.Check, line.Reason)
	}
	opening := regexp.MustCompile(`(?m)^[ \t]*\{`)
	start := opening.FindIndex(text)
	if start == nil {
		if line, _, _ := strings.Cut(strings.TrimSpace(string(text)), "\n"); line != "" {
			return nil, fmt.Errorf("it holds no receipt; it starts with %.300q", strings.TrimSpace(line))
		}
		return nil, errors.New("it holds no receipt; it is empty")
	}
	var object json.RawMessage
	decoder := json.NewDecoder(bytes.NewReader(text[start[0]:]))
	if err := decoder.Decode(&object); err != nil {
		return nil, fmt.Errorf("it is cut short or not JSON: %w", err)
	}
	before, after := text[:start[0]], text[start[0]+int(decoder.InputOffset()):]
	if bytes.ContainsAny(before, "{}") || bytes.ContainsAny(after, "{}") {
		return nil, errors.New("it holds more than one JSON value; keep one receipt a file")
	}
	return object, nil
}

func decode(object []byte) (*Receipt, error) {
	// The version comes first, because a later one explains every other fault.
	var head struct{ Version int }
	if err := json.Unmarshal(object, &head); err != nil || head.Version < 1 {
		return nil, errors.New("it is not a receipt: it has no version number")
	}
	if head.Version > Version {
		return nil, fmt.Errorf("it is a version %d receipt, and this release reads up to version %d; upgrade imgtool", head.Version, Version)
	}
	if err := checkKeys(json.NewDecoder(bytes.NewReader(object))); err != nil {
		return nil, fmt.Errorf("it is not a receipt: %w", err)
	}
	r := &Receipt{}
	decoder := json.NewDecoder(bytes.NewReader(object))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(r); err != nil {
		return nil, fmt.Errorf("it is not a receipt: %w", err)
	}
	if err := r.checkFields(); err != nil {
		return nil, fmt.Errorf("it is not a receipt: %w", err)
	}
	return r, nil
}

// checkKeys walks one value. encoding/json lets a later key replace an earlier one in any case of
// letters, so that a failure could hide behind a second "Observed".
func checkKeys(decoder *json.Decoder) error {
	token, err := decoder.Token()
	if _, nested := token.(json.Delim); err != nil || !nested {
		return err
	}
	seen := map[string]bool{}
	for decoder.More() {
		if token == json.Delim('{') {
			next, err := decoder.Token()
			if err != nil {
				return err
			}
			key, _ := next.(string)
			if strings.Trim(key, "abcdefghijklmnopqrstuvwxyz0123456789_") != "" {
				return fmt.Errorf("unknown field %.80q", key)
			}
			if seen[key] {
				return fmt.Errorf("the key %.80q appears twice in one object", key)
			}
			seen[key] = true
		}
		if err := checkKeys(decoder); err != nil {
			return err
		}
	}
	_, err = decoder.Token()
	return err
}

func (r *Receipt) checkFields() error {
	for _, digest := range []string{r.ImageDigest, r.GateDigest, r.PolicyDigest, r.Machine.ID, r.Machine.Boot} {
		if digest != "" && !IsDigest(digest) {
			return fmt.Errorf("%.80q is not a SHA-256 digest", digest)
		}
	}
	if r.Time.IsZero() {
		return errors.New("it has no time")
	}
	if !slices.Contains([]Launch{ByImgtool, ByOwner, ByOwnerExec}, r.Launch) {
		return fmt.Errorf("unknown launch %.80q", r.Launch)
	}
	switch {
	case r.Version < 3 && (r.Machine != Machine{} || r.ProofsVersion != 0 || r.RunPolicy != nil):
		return fmt.Errorf("version %d has no machine, proofs_version or run_policy", r.Version)
	case r.ProofsVersion < 0 || r.ProofsVersion >= r.Version:
		return errors.New("its proofs_version is not an earlier version")
	case r.RunPolicy != nil && (r.Launch != ByImgtool || !IsDigest(r.RunPolicy.FileDigest)):
		return errors.New("its run_policy is not one that imgtool prove writes")
	}
	return nil
}

// IsDigest reports whether text is a digest as a receipt holds one.
func IsDigest(text string) bool {
	hex, found := strings.CutPrefix(text, "sha256:")
	return found && len(hex) == 64 && strings.Trim(hex, "0123456789abcdef") == ""
}
