package sbom_test

import (
	"bytes"
	"strings"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	spdxjson "github.com/spdx/tools-golang/json"
	"github.com/spdx/tools-golang/spdxlib"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/images/internal/dpkg"
	"github.com/imgtool/imgtool/images/internal/sbom"
)

func TestDebianNamesTheSourcePackage(t *testing.T) {
	components := sbom.Debian([]dpkg.Package{{Name: "libstdc++6", Version: "14.2-1+b1", Architecture: "arm64", Source: "gcc-14 (14.2-1)"}},
		[]byte("NAME=\"Ubuntu\"\nID=ubuntu\nVERSION_ID=\"24.04\"\n"))
	assert.Equal(t, "pkg:deb/ubuntu/libstdc%2B%2B6@14.2-1%2Bb1?arch=arm64&distro=ubuntu-24.04&upstream=gcc-14%4014.2-1", components[0].URL)
}

func TestPlatformsShareAPackage(t *testing.T) {
	var images []sbom.Image
	for _, letter := range []string{"a", "b"} {
		images = append(images, sbom.Image{
			Digest:     v1.Hash{Algorithm: "sha256", Hex: strings.Repeat(letter, 64)},
			Components: []sbom.Component{{Name: "c++", URL: "pkg:generic/shared"}, {Name: letter, URL: "pkg:generic/" + letter}},
		})
	}
	data, err := sbom.Document("my image", time.Unix(0, 0), images)
	require.NoError(t, err)
	doc, err := spdxjson.Read(bytes.NewReader(data))
	require.NoError(t, err)
	require.NoError(t, spdxlib.ValidateDocument(doc))
	assert.Len(t, doc.Packages, 5)
	assert.Len(t, doc.Relationships, 6)
	assert.Contains(t, doc.DocumentNamespace, "/my%20image-")
	for _, p := range doc.Packages {
		assert.Regexp(t, `^[A-Za-z0-9.-]+$`, string(p.PackageSPDXIdentifier))
		assert.False(t, p.FilesAnalyzed)
	}
}
