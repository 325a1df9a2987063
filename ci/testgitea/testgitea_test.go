package testgitea

import (
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/imgtool/imgtool/ci/upstream"
)

func TestAServerTakesSettingsServesGitAndLeavesNothing(t *testing.T) {
	var s *Server
	t.Run("running", func(t *testing.T) {
		s = Start(t, "[repository]\nDISABLE_STARS = true\n")
		var settings map[string]bool
		s.API(t, http.MethodGet, "/settings/repository", nil, &settings)
		for _, key := range []string{"stars_disabled", "migrations_disabled", "mirrors_disabled"} {
			assert.True(t, settings[key], key)
		}

		login := "//" + Owner + ":" + s.Token(t, "read:repository") + "@"
		address := strings.Replace(s.URL, "//", login, 1) + "/" + s.Create(t) + ".git"
		assert.Contains(t, upstream.Git(t, "/", "ls-remote", address), "refs/heads/main")
	})
	if s == nil {
		t.SkipNow()
	}
	assert.NoFileExists(t, s.Config)
}
