package verify_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/internal/features"
	"github.com/imgtool/imgtool/internal/release"
	"github.com/imgtool/imgtool/verify"
)

// The releases here are made up; ci/compat verifies images of the real ones.
func TestAnEarlierGateIsTrustedWithThePolicyKeysThatItKnows(t *testing.T) {
	released := release.Earlier
	t.Cleanup(func() { release.Earlier = released })
	id := diffID(t, smallGate(t, "amd64", "1")).String()
	under := func(architecture string, offered features.Set) *verify.Report {
		release.Earlier = []release.Release{{Number: 7, Gates: map[string]string{architecture: id}, Features: offered}}
		return verified(t, verify.Options{Static: true, Strict: true}, gated(t))
	}

	report := under("amd64", features.Release1)
	require.NoError(t, report.Err())
	finding(t, report, verify.Pass, "gate-origin", "release 7")
	tooOld := finding(t, under("amd64", features.Release1[1:]), verify.Fail, "gate-origin", "can't enforce the policy's egress.allow")
	require.Contains(t, tooOld.Remedy, "imgtool harden")
	report = under("arm64", features.Release1)
	finding(t, report, verify.Unchecked, "gate-origin", "neither")
	require.Error(t, report.Err())
}
