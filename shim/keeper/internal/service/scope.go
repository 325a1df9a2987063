package service

import (
	"net/http"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"
)

// maxDecodings is more layers of percent-encoding than any chain of servers undoes.
const maxDecodings = 8

// Covers reports whether a request to the service's host gets the credential.
func (s *Service) Covers(r *http.Request) bool {
	return slices.Contains(s.methods, r.Method) && below(s.Path, r.URL.EscapedPath()) && !IsPush(r)
}

// below reports whether every server takes the escaped path to lie at or below the prefix. The
// prefix must be spelled as in the policy. The rest may hold escapes, as npm's @scope%2fname does.
func below(prefix, path string) bool {
	rest, found := strings.CutPrefix(path, prefix)
	if !found || rest != "" && rest[0] != '/' && !strings.HasSuffix(prefix, "/") {
		return false
	}
	rest, ok := decode(rest)
	for segment := range strings.FieldsFuncSeq(rest, func(r rune) bool { return strings.ContainsRune(`/\;?#`, r) }) {
		if strings.Count(segment, ".") > 1 && strings.Trim(segment, ". +") == "" {
			return false
		}
	}
	return ok
}

// IsPush reports whether the request is git's push, which only a listed repository takes, under the
// git rules.
func IsPush(r *http.Request) bool {
	path, _ := decode(r.URL.EscapedPath())
	text := path + " " + r.URL.Query().Get("service") + " " + strings.Join(r.Header["Content-Type"], " ")
	return strings.Contains(strings.ToLower(text), "git-receive-pack")
}

// decode returns a path as the most lenient server would read it. It fails if servers could
// disagree even on that.
func decode(path string) (string, bool) {
	for range maxDecodings {
		if !utf8.ValidString(path) || strings.ContainsFunc(path, unicode.IsControl) || strings.Contains(strings.ToLower(path), "%u") {
			break
		}
		next := unescape(norm.NFKC.String(path))
		if next == path {
			return path, true
		}
		path = next
	}
	return path, false
}

// unescape undoes each valid escape, where url.PathUnescape would give up at an invalid one.
func unescape(text string) string {
	plain := make([]byte, 0, len(text))
	for i := 0; i < len(text); i++ {
		c := text[i]
		if c == '%' && i+2 < len(text) {
			if value, err := strconv.ParseUint(text[i+1:i+3], 16, 8); err == nil {
				c, i = byte(value), i+2
			}
		}
		plain = append(plain, c)
	}
	return string(plain)
}
