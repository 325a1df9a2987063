package main_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/ci/testenv"
)

func TestReceiptsCommandLine(t *testing.T) {
	text, err := os.ReadFile("../../shim/receipt/testdata/v1.json")
	require.NoError(t, err)
	r, dir := parseReceipt(t, string(text)), t.TempDir()
	r.Time = time.Now().Add(-48 * time.Hour)
	for _, r.Box = range []string{"a", "b"} {
		require.NoError(t, os.WriteFile(filepath.Join(dir, r.Box+".json"), r.Encode(), 0o600))
	}
	page, other := filepath.Join(t.TempDir(), "page.html"), "sha256:"+strings.Repeat("0", 64)

	for _, test := range []struct {
		code int
		want string
		args []string
	}{
		{0, "CLEARED: 2 of 2", []string{dir, "--boxes", "a, b"}},
		{0, "CLEARED: 2 of 2", []string{dir, "--boxes", "a", "--boxes", "b"}},
		{0, "**CLEARED:**", []string{dir, "--boxes", "a,b", "--format", "markdown"}},
		{0, "policy and image", []string{"--image", dir, "--boxes", "a,b"}},
		{0, "policy and image", []string{"--image", r.ImageDigest, dir, "--boxes", "a,b"}},
		{0, "policy and image", []string{dir, "--boxes", "a,b", "--image=example.com/seat@" + r.ImageDigest}},
		{0, `"cleared": true`, []string{dir, "--boxes", "a,b", "--format", "json"}},
		{1, "its box has no key", []string{dir, "--boxes", "a,b", "--keys", dir}},
		{2, "--keys needs a folder", []string{dir, "--boxes", "a,b", "--keys", ""}},
		{2, "reading the folder of keys", []string{dir, "--boxes", "a,b", "--keys", dir + "/absent"}},
		{1, "it proved the image", []string{dir, "--boxes", "a,b", "--image", other}},
		{1, "too old", []string{dir, "--boxes", "a,b", "--max-age", "1d"}},
		{1, "Held back: c.", []string{dir, "--boxes", "a,c", "--html", page}},
		{2, "no box is named", []string{dir}},
		{2, "no box is named", []string{dir, "--boxes", ""}},
		{2, "not a box name", []string{dir, "--boxes", "a,"}},
		{2, "no spaces between the boxes", []string{dir, "--boxes", "a", "c"}},
		{2, "no spaces between the boxes", []string{dir, "--boxes", "a", "c", "--image"}},
		{2, "name an image", []string{dir, "--boxes", "a", "--image="}},
		{2, "--image", []string{dir, "--boxes", "a", "--image", ""}},
		{2, "not a whole digest", []string{dir, "--boxes", "a", "--image", other[:20]}},
		{2, "not an age", []string{dir, "--boxes", "a", "--max-age", "7"}},
		{2, "unknown format", []string{dir, "--boxes", "a", "--format", "html"}},
		{2, "writing the page", []string{dir, "--boxes", "a", "--html", dir}},
		{2, "reading the folder", []string{dir + "/absent", "--boxes", "a"}},
	} {
		result := captureProgram(t, testenv.Imgtool(t), append([]string{"receipts"}, test.args...)...)
		assert.Equal(t, test.code, result.code, "%v: %+v", test.args, result)
		assert.Contains(t, result.stdout+result.stderr, test.want, test.args)
	}
	written, err := os.ReadFile(page)
	require.NoError(t, err)
	assert.Contains(t, string(written), "<h1>NOT CLEARED</h1>")
}
