package main_test

import (
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestShimLinksNoNetworkYAMLOrImageCode(t *testing.T) {
	list := exec.Command("go", "list", "-deps", "-f", "{{if or (not .Standard) (eq .Name `net` `tls`)}}{{.ImportPath}}{{end}}", ".")
	out, err := list.Output()
	require.NoError(t, err)
	linked := strings.Fields(string(out))
	require.NotEmpty(t, linked)
	assert.Empty(t, slices.DeleteFunc(linked, func(name string) bool {
		return strings.HasPrefix(name, "github.com/imgtool/imgtool/") || name == "golang.org/x/term" || name == "golang.org/x/sys/unix"
	}))
}
