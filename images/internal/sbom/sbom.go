// Package sbom lists what images hold as an SPDX 2.3 document.
package sbom

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"net/url"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	spdxjson "github.com/spdx/tools-golang/json"
	"github.com/spdx/tools-golang/spdx/v2/common"
	spdx "github.com/spdx/tools-golang/spdx/v2/v2_3"
)

// Image is one platform's image.
type Image struct {
	Platform   string
	Digest     v1.Hash
	Components []Component
}

const unknown = "NOASSERTION"

// Document returns the SPDX document of an image's platforms, as JSON. Equal arguments give equal
// bytes.
func Document(name string, created time.Time, images []Image) ([]byte, error) {
	doc := &spdx.Document{
		SPDXVersion: spdx.Version, DataLicense: spdx.DataLicense, SPDXIdentifier: "DOCUMENT", DocumentName: name,
		CreationInfo: &spdx.CreationInfo{
			Created:  created.UTC().Format(time.RFC3339),
			Creators: []common.Creator{{CreatorType: "Tool", Creator: "imgtool"}},
		},
	}
	unique := sha256.New()
	listed := map[common.ElementID]bool{}
	for _, image := range images {
		unique.Write([]byte(image.Digest.Hex))
		root := imagePackage(name, image)
		doc.Packages = append(doc.Packages, root)
		relate(doc, doc.SPDXIdentifier, common.TypeRelationshipDescribe, root.PackageSPDXIdentifier)
		for _, component := range image.Components {
			p := componentPackage(component)
			if !listed[p.PackageSPDXIdentifier] {
				listed[p.PackageSPDXIdentifier] = true
				doc.Packages = append(doc.Packages, p)
			}
			relate(doc, root.PackageSPDXIdentifier, common.TypeRelationshipContains, p.PackageSPDXIdentifier)
		}
	}
	// The form that SPDX prescribes for a creator with no web site. Nothing is served there.
	doc.DocumentNamespace = fmt.Sprintf("https://spdx.org/spdxdocs/%s-%x", url.PathEscape(name), unique.Sum(nil))
	var out bytes.Buffer
	err := spdxjson.Write(doc, &out, spdxjson.Indent("  "), spdxjson.EscapeHTML(false))
	return out.Bytes(), err
}

func imagePackage(name string, image Image) *spdx.Package {
	return &spdx.Package{
		PackageSPDXIdentifier: common.ElementID("Image-" + image.Digest.Hex),
		PackageName:           name, PackageVersion: image.Digest.String(), PackageSummary: "container image for " + image.Platform,
		PackageDownloadLocation: unknown, PrimaryPackagePurpose: "CONTAINER", IsFilesAnalyzedTagPresent: true,
		PackageChecksums: []common.Checksum{{Algorithm: common.SHA256, Value: image.Digest.Hex}},
	}
}

func componentPackage(c Component) *spdx.Package {
	return &spdx.Package{
		// An identifier has no room for the + and / of names.
		PackageSPDXIdentifier: common.ElementID(fmt.Sprintf("Package-%.10x", sha256.Sum256([]byte(c.URL)))),
		PackageName:           c.Name, PackageVersion: c.Version, PackageFileName: c.File,
		PackageDownloadLocation: unknown, IsFilesAnalyzedTagPresent: true,
		PackageExternalReferences: []*spdx.PackageExternalReference{{
			Category: common.CategoryPackageManager, RefType: common.TypePackageManagerPURL, Locator: c.URL,
		}},
	}
}

func relate(doc *spdx.Document, from common.ElementID, how string, to common.ElementID) {
	doc.Relationships = append(doc.Relationships, &spdx.Relationship{
		RefA: common.DocElementID{ElementRefID: from}, Relationship: how, RefB: common.DocElementID{ElementRefID: to},
	})
}
