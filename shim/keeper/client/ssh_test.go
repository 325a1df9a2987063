package client

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// In these, a | separates the arguments.
var sshCalls = map[string]sshCall{
	"-o|SendEnv=GIT_PROTOCOL|git@h|git-upload-pack 'a/b.git'":   {"git-upload-pack", "git@h:a/b.git"},
	"-4|-p|2222|-lme|-oBatchMode=yes|h|git-receive-pack '/a b'": {"git-receive-pack", "ssh://me@h:2222/a%20b"},
	"-vi|key|--|git@::1|git-lfs-authenticate a/b.git upload":    {"git-lfs-authenticate", "git@[::1]:a/b.git"},
	`h|git-upload-pack|'it'\''s'`:                               {"git-upload-pack", "h:it's"},
	"-V":                                                        {},
	"-G|h":                                                      {},
	"h|ls -l":                                                   {},
}

func TestParseSSH(t *testing.T) {
	for args, want := range sshCalls {
		got, isGit := parseSSH(strings.Split(args, "|"))
		require.Equal(t, want != sshCall{}, isGit, args)
		require.True(t, !isGit || got == want, "%s gives %v", args, got)
	}
}

func FuzzParseSSH(f *testing.F) {
	for args := range sshCalls {
		f.Add(args)
	}
	f.Fuzz(func(t *testing.T, args string) {
		if call, isGit := parseSSH(strings.Split(args, "|")); isGit {
			require.Contains(t, args, call.program)
		}
	})
}
