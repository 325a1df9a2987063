package service

import (
	"net/url"
	"path"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAPrefixEndsAtASlash(t *testing.T) {
	for rest, want := range map[string]bool{"": true, "/": true, "/100%25": true, "0": false, "%2f": false} {
		require.Equal(t, want, below("/v1", "/v1"+rest), rest)
	}
}

// FuzzBelow checks that no number of decodings leads an accepted path out of the prefix.
func FuzzBelow(f *testing.F) {
	for _, seed := range []string{"a/b", "@a%2fb", "../x", "%2e%2e/x", "%25%32%65./x", `..\x`, "a/..;/.."} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, rest string) {
		for text, ok := "/v1/"+rest, below("/v1/", "/v1/"+rest); ok; {
			cleaned := path.Clean(strings.ReplaceAll(text, `\`, "/"))
			require.True(t, strings.HasPrefix(cleaned+"/", "/v1/"), cleaned)
			next, err := url.PathUnescape(text)
			text, ok = next, err == nil && next != text
		}
	})
}
