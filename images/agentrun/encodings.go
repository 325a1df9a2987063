package agentrun

import (
	"encoding/base64"
	"encoding/hex"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

var (
	percentEscape   = regexp.MustCompile(`%[[:xdigit:]]{2}`)
	backslashEscape = regexp.MustCompile(`\\(u[[:xdigit:]]{4}|[[:punct:]n])`)
	// base64Run takes both alphabets, and the line ends with which base64(1) wraps its output.
	base64Run = regexp.MustCompile(`[\w+/\n-]{11,}`)
)

// readings returns a text, and the text with each encoding that tools give a token undone, two
// deep: a URL in a JSON string is encoded twice.
func readings(text string) []string {
	all := []string{text}
	for range 2 {
		for _, encoded := range all {
			for _, decode := range []func(string) string{decodePercent, decodeForm, decodeBackslash, decodeBase64} {
				if plain := decode(encoded); !slices.Contains(all, plain) {
					all = append(all, plain)
				}
			}
		}
	}
	return all
}

// decodePercent leaves a stray % as it is, where package url would give up on the whole text.
func decodePercent(text string) string {
	return percentEscape.ReplaceAllStringFunc(text, func(escape string) string {
		plain, _ := hex.DecodeString(escape[1:])
		return string(plain)
	})
}

func decodeForm(text string) string { return decodePercent(strings.ReplaceAll(text, "+", " ")) }

// decodeBackslash undoes the escapes of JSON, of a shell and of git's config.
func decodeBackslash(text string) string {
	return backslashEscape.ReplaceAllStringFunc(text, func(escape string) string {
		if plain, err := strconv.Unquote(`"` + escape + `"`); err == nil {
			return plain
		}
		return escape[1:]
	})
}

// decodeBase64 decodes each run from four places, since a word may stand right before the encoding.
func decodeBase64(text string) string {
	var plain []byte
	standard := strings.NewReplacer("-", "+", "_", "/", "\n", "")
	for _, run := range base64Run.FindAllString(text, -1) {
		run = standard.Replace(run)
		for start := range min(4, len(run)) {
			// After an error the bytes that were decoded are still there.
			plain, _ = base64.RawStdEncoding.AppendDecode(plain, []byte(run[start:]))
		}
	}
	return string(plain)
}
