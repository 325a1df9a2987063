package startup_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/ci/testenv"
	"github.com/imgtool/imgtool/ci/testimage"
	"github.com/imgtool/imgtool/layers/startup"
	"github.com/imgtool/imgtool/layers/tree"
	"github.com/imgtool/imgtool/shim/gate"
)

func TestTheFirstGitIsTheOneThatBashLeavesFirst(t *testing.T) {
	testenv.Need(t, "bash")
	for _, script := range []string{
		`PATH=/usr/bin`,
		`PATH=$PATH:/usr/bin`,
		`PATH+=:/usr/bin`,
		`PATH=/x; PATH+=:/usr/bin`,
		`PATH=/x:$PATH; PATH=/usr/bin:$PATH`,
		`PATH=/usr/bin:$PATH true`,
		`( PATH=/usr/bin; true )`,
		`true # ; PATH=/usr/bin`,
		`: "; PATH=/usr/bin"`,
		`MANPATH=/usr/bin`,
		`export A=b PATH=/usr/bin:$PATH`,
		`export PATH=/usr/bin:$PATH A=b C=d`,
		`export "PATH=/usr/bin:$PATH"`,
		"export A=b \\\n  PATH=/usr/bin",
		`declare -gx PATH='/usr/bin'`,
		`if true; then PATH=/usr/bin; fi`,
		`case a in a) PATH=/usr/bin ;; esac`,
		`TOOLS=/usr; PATH=${TOOLS}/bin:$PATH`,
		`OLD=$PATH; PATH=/usr/bin; PATH=$OLD:/usr/bin`,
		`PATH=${TOOLS:-/usr}/bin:$PATH`,
		`PATH=${PATH:-/usr/bin}:/usr/bin`,
		`PATH=${PATH:+${PATH}:}/usr/bin`,
		`PATH="/x${PATH:+":$PATH"}":/usr/bin`,
		`PATH=/usr/bin${PATH:+:$PATH}`,
		`PATH=${UNSET:+/x}/usr/bin`,
		`PATH=${PATH%:/x}:/usr/bin`,
		`PATH="$(echo "$PATH"):/usr/bin"`,
		`PATH=$(echo /x; true):/usr/bin`,
		`PATH=$UNSET/x:~/bin:$PATH`,
	} {
		t.Run(script, func(t *testing.T) {
			rc := filepath.Join(t.TempDir(), "rc")
			require.NoError(t, os.WriteFile(rc, []byte(script+"\necho $PATH\n"), 0o600))
			bash := exec.Command("bash", rc)
			bash.Env = []string{"PATH=" + gate.Bin + ":/usr/bin"}
			out, err := bash.Output()
			require.NoError(t, err)
			want := ""
			if before, _, _ := strings.Cut(string(out), gate.Bin); strings.Contains(before, "/usr/bin") {
				want = "/usr/bin/git"
			}

			entries := testimage.Spelled("f usr/bin/git x | f rc x")
			entries[1].Body = []byte(script)
			files, err := new(tree.Reader).Read(t.Context(), testimage.FromEntries(t, entries), "test")
			require.NoError(t, err)
			shells := startup.Follow(t.Context(), files, v1.Config{Env: []string{"PATH=/usr/bin", "BASH_ENV=/rc"}}, "/home/agent")
			require.Equal(t, want, shells[0].Git)
		})
	}
}
