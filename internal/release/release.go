// Package release names the gates that imgtool trusts: its own, and those of its earlier releases.
package release

import (
	"context"

	"github.com/imgtool/imgtool/internal/features"
	"github.com/imgtool/imgtool/layers"
)

// Release is a commit that users have built images with.
type Release struct {
	Number int
	Commit string
	// Go is the toolchain with which the commit gives these gates.
	Go string
	// Gates holds the gate layer's diff ID for each architecture.
	Gates    map[string]string
	Features features.Set
}

// Earlier only ever grows. The tests in ci/compat build each one and use what it makes.
var Earlier = []Release{{
	Number: 1, Commit: "fd701e38372375ab826c13448fbfe2653bb25f37", Go: "go1.26.8", Features: features.Release1,
	Gates: map[string]string{
		"amd64": "sha256:3fbec9718e1b9d66ca5c3feae057980a473f0143d3b9a30a98265e3d93b78fe7",
		"arm64": "sha256:fe44bb6ae4d8d897a913f2cb23540cd2b7d61926b7af01534b03573465dad871",
	},
}, {
	Number: 2, Commit: "1767a37e9cf304fa6f6514e09837317f25b3849a", Go: "go1.26.8", Features: features.Release2,
	Gates: map[string]string{
		"amd64": "sha256:6c12a64574e582c7747fdac54709faeb3ff9ecc1332a8dbae2cada68383dd22d",
		"arm64": "sha256:92a9045f5953dd5b6b446a91b5dd70767b1d74c34007dbc901b5344c326775ab",
	},
}, {
	Number: 3, Commit: "fabcc776bab9dd2d4542c85991b53e35265c4d4f", Go: "go1.26.8", Features: features.Release3,
	Gates: map[string]string{
		"amd64": "sha256:dc2e9c24edd87b18db6d8e689e8008ab394678ba4e85f6a854d9c35e3267b73e",
		"arm64": "sha256:ec91a71ed42719a38e634d953b5d00b0a9eedac15d58423a9311238ef567c031",
	},
}}

// OfGate returns the earlier release that a gate layer is from.
func OfGate(architecture, diffID string) (Release, bool) {
	for _, r := range Earlier {
		if known, found := r.Gates[architecture]; found && known == diffID {
			return r, true
		}
	}
	return Release{}, false
}

// OwnGate returns the diff ID of this imgtool's gate layer.
func OwnGate(ctx context.Context, architecture string) (string, error) {
	layer, err := layers.Gate(ctx, architecture)
	if err != nil {
		return "", err
	}
	diffID, err := layer.DiffID()
	return diffID.String(), err
}
