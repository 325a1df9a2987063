package policyfile

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const credentialKey = "repositories:\n- url: https://example.com/acme/app\n  credential: "

func TestACredentialsPathsStartAtThePolicy(t *testing.T) {
	t.Setenv("HOME", "/home/owner")
	for text, want := range map[string]Credential{
		"{command: [gh, auth, token], scheme: Bearer}": {Command: &Command{"gh", "auth", "token"}, Scheme: "bearer"},
		"{command: [bin/token, ./a, ../b, ~/c, team/d, /e]}": {
			Command: &Command{"/etc/bin/token", "/etc/a", "/b", "/home/owner/c", "team/d", "/e"},
		},
		"{command: [sh, -c, './token https://example.com/']}": {Command: &Command{"sh", "-c", "/etc/token https://example.com/"}},
		"{github_app: {id: 7, key: app.pem, installation: 42}}": {
			GitHubApp: &GitHubApp{ID: "7", Key: "/etc/app.pem", Installation: "42"},
		},
	} {
		file, err := parse(credentialKey + text)
		require.NoError(t, err, text)
		assert.Equal(t, want, file.Repositories[0].Credential, text)
	}
}

func TestAnUnusualVariableIsNotTakenForAToken(t *testing.T) {
	t.Setenv("acme-deploy-token-2", "set")
	for _, name := range []string{"T", "git-token", "ACME_PRODUCTION_S3_DEPLOY_TOKEN_2026", "AcmeProductionDeployToken", "acme-deploy-token-2"} {
		_, err := parse(credentialKey + "{env: " + name + "}")
		assert.NoError(t, err, name)
	}
}

func TestAMistakeInACredentialIsNamedWithoutItsValue(t *testing.T) {
	for text, want := range map[string]string{
		"{command: echo s3cret}":                                             "where a list belongs",
		"{command: [echo s3cret]}":                                           "such as [gh, auth, token]",
		"{command: []}":                                                      "such as [gh, auth, token]",
		"{command: [gh], env: T}":                                            "give only one of",
		"{env: T, scheme: s3cret}":                                           "scheme is basic or bearer",
		"{env: T, scheme: bearer, username: jo}":                             "has no username",
		"{env: ghp_s3cretAAAAbbbbCCCCddddEEEEffffGGGG}":                      "env looks like a token",
		"{env: glpat-s3cret_AAAAbb_bbCCCC}":                                  "env looks like a token",
		"{env: AKIAs3cretAAAABBBBCC}":                                        "env looks like a token",
		"{scheme: bearer}":                                                   "scheme needs a token",
		"{ssh_key: key}":                                                     "ssh_key needs an ssh URL",
		"{github_app: {id: 7}}":                                              "needs the App's id",
		"{github_app: {id: 7, key: BEGIN PRIVATE KEY s3cret}}":               "not the key",
		"{github_app: {id: 7, key: k, installation: 1/../2}}":                "installation is a number",
		"{github_app: {id: 7, key: k, api: example.com}}":                    "write an https or http URL",
		"{github_app: {id: 7, key: k, api: 'https://a:s3cret@example.com'}}": "take the user and password out",
	} {
		_, err := parse(credentialKey + text)
		require.ErrorContains(t, err, want, text)
		assert.Contains(t, err.Error(), "p.yaml:3: repositories.0.credential")
		assert.NotContains(t, err.Error(), "s3cret")
	}
}
