package lfs

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"github.com/imgtool/imgtool/shim/keeper/internal/secrets"
)

// minToken is the length from which a word in a request is taken for a token.
const minToken = 8

// serverError is what the client may know of a failed response.
type serverError struct {
	text, retryAfter string
}

func (e serverError) Error() string { return e.text }

// statusError returns the error of a failed response. Of the body it keeps only the message that
// the LFS protocol defines: storage answers in XML, and quotes the request's signature there.
func (s *Server) statusError(response *http.Response) error {
	code := response.StatusCode
	if code/100 == 2 {
		return nil
	}
	failure := serverError{text: fmt.Sprintf("the LFS server answers %d %s", code, http.StatusText(code))}
	var body struct{ Message string }
	if json.NewDecoder(io.LimitReader(response.Body, 64<<10)).Decode(&body) == nil && body.Message != "" {
		failure.text += fmt.Sprintf(": %.1000s", tokensOf(response.Request).Mask(s.Upstream.Secrets.Mask(body.Message)))
	}
	after := response.Header.Get("Retry-After")
	if _, err := strconv.ParseUint(after, 10, 32); err == nil {
		failure.retryAfter = after
	} else if date, err := http.ParseTime(after); err == nil {
		failure.retryAfter = date.UTC().Format(http.TimeFormat)
	}
	switch {
	case code == http.StatusUnauthorized:
		// git-lfs would ask for a password.
		code = http.StatusForbidden
	case code == http.StatusProxyAuthRequired, code < http.StatusBadRequest:
		code = http.StatusBadGateway
	}
	return httpError{code, failure}
}

// tokensOf returns whatever in a request's header and URL may be a token. The server issues those
// for single transfers, so the keeper's own set doesn't hold them.
func tokensOf(request *http.Request) *secrets.Set {
	password, _ := request.URL.User.Password()
	words := []string{request.URL.RequestURI(), password}
	for name, values := range request.Header {
		if name != "Accept" && name != "Content-Type" {
			words = append(words, strings.Fields(strings.Join(values, " "))...)
		}
	}
	for pair := range strings.SplitSeq(request.URL.RawQuery, "&") {
		raw := pair[strings.IndexByte(pair, '=')+1:]
		plain, _ := url.QueryUnescape(raw)
		words = append(words, raw, plain)
	}
	tokens := new(secrets.Set)
	for _, word := range words {
		if len(word) >= minToken {
			tokens.Keep(word)
		}
	}
	return tokens
}
