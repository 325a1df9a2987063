package credential

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/shim/keeper/internal/secrets"
	"github.com/imgtool/imgtool/shim/policyfile"
)

const owner = "https://git.example.com/acme/app.git"

func shell(script string) policyfile.Credential {
	return policyfile.Credential{Command: &policyfile.Command{"sh", "-c", script}}
}

// counting returns a command that prints token-1, token-2 and so on.
func counting(t *testing.T) policyfile.Credential {
	return shell(fmt.Sprintf("echo >>%s; echo token-$(($(wc -l <%[1]s)))", filepath.Join(t.TempDir(), "runs")))
}

func newSource(t *testing.T, config policyfile.Credential, masked *secrets.Set) *Source {
	t.Helper()
	s, err := New(config, owner, nil, masked)
	require.NoError(t, err)
	return s
}

func secretOf(t *testing.T, s *Source) string {
	t.Helper()
	secret, err := s.Secret(t.Context())
	assert.NoError(t, err)
	return secret
}

func TestSchemes(t *testing.T) {
	t.Setenv("TOKEN", "s3cret")
	masked := new(secrets.Set)
	for _, c := range []struct{ username, scheme, usual, want string }{
		{"", "", "basic", "Basic eC1hY2Nlc3MtdG9rZW46czNjcmV0"},
		{"", "basic", "bearer", "Basic eC1hY2Nlc3MtdG9rZW46czNjcmV0"},
		{"jo", "", "bearer", "Basic am86czNjcmV0"},
		{"", "bearer", "basic", "Bearer s3cret"},
		{"", "", "bearer", "Bearer s3cret"},
	} {
		s := newSource(t, policyfile.Credential{Env: "TOKEN", Username: c.username, Scheme: c.scheme}, masked)
		got, err := s.Authorization(t.Context(), c.usual)
		require.NoError(t, err)
		assert.Equal(t, c.want, got)
		assert.Regexp(t, `^\w+ \*+$`, masked.Mask(got))
	}
	anonymous := newSource(t, policyfile.Credential{}, masked)
	anonymous.Expire()
	got, err := anonymous.Authorization(t.Context(), "basic")
	require.NoError(t, err)
	assert.Empty(t, got)
}

func TestACommandRunsAgainAfterAMinuteOrARefusal(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		masked := new(secrets.Set)
		s := newSource(t, counting(t), masked)
		assert.Equal(t, "token-1", secretOf(t, s))
		time.Sleep(commandLifetime - time.Second)
		assert.Equal(t, "token-1", secretOf(t, s))
		time.Sleep(time.Second)
		assert.Equal(t, "token-2", secretOf(t, s))

		for range 10 {
			s.Expire()
			assert.Equal(t, "token-3", secretOf(t, s))
		}
		time.Sleep(expireInterval)
		assert.Equal(t, "token-4", secretOf(t, s))
		assert.Equal(t, "******* *******", masked.Mask("token-1 token-4"))
	})
}

func TestAThousandRepositoriesShareOneRunAndTwoKeepersDoNot(t *testing.T) {
	config, masked := counting(t), new(secrets.Set)
	var sources []*Source
	for i := range 1000 {
		config.Command, config.Username = new(*config.Command), strconv.Itoa(i)
		sources = append(sources, newSource(t, config, masked))
	}
	var requests sync.WaitGroup
	for _, s := range sources {
		requests.Go(func() { assert.Equal(t, "token-1", secretOf(t, s)) })
	}
	requests.Wait()
	assert.Equal(t, "token-2", secretOf(t, newSource(t, config, new(secrets.Set))))
	assert.Equal(t, "other", secretOf(t, newSource(t, shell("echo other"), masked)))
}

func TestACommandsFaultsAreNamedWithoutItsText(t *testing.T) {
	for script, want := range map[string]string{
		"echo s3cret; echo s3cret >&2; exit 3": "command sh failed (exit status 3); run it by hand",
		"true s3cret":                          "command output is empty",
		"echo user; echo s3cret":               "on one line",
	} {
		secret, err := newSource(t, shell(script), new(secrets.Set)).Secret(t.Context())
		assert.Empty(t, secret)
		require.ErrorContains(t, err, want)
		assert.NotContains(t, err.Error(), "s3cret")
	}
	_, err := New(policyfile.Credential{Command: &policyfile.Command{"no-such-helper"}}, owner, nil, new(secrets.Set))
	assert.ErrorContains(t, err, `"no-such-helper": executable file not found`)
}

func TestACommandRunsInTheRootFolderAndMayLeaveADaemon(t *testing.T) {
	t.Parallel()
	alive := filepath.Join(t.TempDir(), "alive")
	require.NoError(t, os.WriteFile(alive, nil, 0o600))
	s := newSource(t, shell("while [ -e "+alive+" ]; do sleep 0.1; done & pwd -P"), new(secrets.Set))
	assert.Equal(t, "/", secretOf(t, s))
}

func TestAllWhoWaitShareOneRenewalThatHangs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var runs atomic.Int32
		c := &cache{renew: func(ctx context.Context) (string, time.Time, error) {
			runs.Add(1)
			<-ctx.Done()
			return "", time.Time{}, errors.New("killed")
		}}
		start := time.Now()
		short, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		_, err := c.get(short)
		assert.ErrorIs(t, err, context.DeadlineExceeded)

		var requests sync.WaitGroup
		for range 100 {
			requests.Go(func() {
				_, err := c.get(t.Context())
				assert.EqualError(t, err, "no credential within 30 seconds: killed")
			})
		}
		requests.Wait()
		assert.Equal(t, renewTimeout, time.Since(start))
		assert.EqualValues(t, 1, runs.Load())
	})
}
