package startup_test

import (
	"archive/tar"
	"slices"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/ci/testimage"
	"github.com/imgtool/imgtool/layers"
	"github.com/imgtool/imgtool/layers/startup"
	"github.com/imgtool/imgtool/layers/tree"
	"github.com/imgtool/imgtool/shim/gate"
)

// In these tests, § stands where a recheck belongs.
const recheck = gate.Entrypoint + " " + gate.RecheckFlag + " "

// entrypoint follows a config, whose arguments are separated by commas, in an image with the script /start.
func entrypoint(t testing.TB, args, cmd, script string) startup.Entrypoint {
	t.Helper()
	program := testimage.Program("amd64", "")
	entries := testimage.Spelled("f usr/bin/git " + program + " | f usr/bin/app " + program + " | f lib.sh : | f " + gate.Profile[1:] + " :" +
		" | f usr/bin/service PATH=/usr/bin; exec app | f py #!/usr/bin/env python3 | f bin/inner #!/usr/bin/env -S bash -e\nexec \"$@\"")
	entries = append(entries, layers.Entry{Header: tar.Header{Name: "start", Mode: 0o755}, Body: []byte(script)})
	files, err := (&tree.Reader{}).Read(t.Context(), testimage.FromEntries(t, entries), "test")
	require.NoError(t, err)
	config := v1.Config{Env: []string{"PATH=/usr/bin:/bin"}, Entrypoint: split(args), Cmd: split(cmd)}
	return startup.FollowEntrypoint(t.Context(), files, config, "/home/agent")
}

func split(args string) []string {
	args = strings.ReplaceAll(args, "§,", gate.Entrypoint+","+gate.RecheckFlag+",")
	return strings.FieldsFunc(strings.ReplaceAll(args, "§", recheck), func(r rune) bool { return r == ',' })
}

func unmarked(text string) string { return strings.NewReplacer("§,", "", "§", "").Replace(text) }

// verdict is the worst that any handover shows.
func verdict(found startup.Entrypoint) string {
	var all []string
	for _, h := range found.Handovers {
		switch {
		case h.Git != "":
			all = append(all, "1git")
		case h.Unknown || len(h.Definitions) > 0:
			all = append(all, "2unknown")
		case h.Program != "":
			all = append(all, "3"+h.Program)
		}
	}
	return slices.Min(append(all, "4"))[1:]
}

var entryScripts = []struct{ script, before, after string }{
	{`exec "$@"`, "", ""},
	{`printf -v PATH /usr/bin; exec §"$@"`, "", ""},
	{"# caf\xe9 ü\nexport PATH=/usr/bin:$PATH\nexec §\"$@\"", "git", ""},
	{`. /lib.sh; conda activate x; mkdir -p /a; command -v a; exec §"${@}"`, "unknown", ""},
	{`nvm use 22; exec §"$@"`, "unknown", ""},
	{`eval "$(conda shell.bash hook)"; exec -- §$@`, "unknown", ""},
	{`source activate x; §"$@"`, "unknown", ""},
	{`PATH=$ROOT/bin:$PATH; exec §"${@:-bash}"`, "unknown", ""},
	{`PATH=/usr/bin exec §"$@"`, "git", ""},
	{`exec env PATH=/usr/bin §"$@"`, "git", ""},
	{`exec conda run -n x §"$@"`, "unknown", ""},
	{`PATH=/usr/bin; exec §bash -c "$*"`, "git", ""},
	{`exec >/log 2>&1; echo "$@"; app; exec tini -g -- gosu app "$@"`, "", ""},
	{`[ -z "$CONDA" ] || PATH=/usr/bin; if [ $# = 0 ]; then exec §bash; else exec §"$@"; fi`, "git", ""},
	{`if [ "${1#-}" != "$1" ]; then set -- node "$@"; fi; exec "$@"`, "", ""},
	{`[ "$1" != serve ] || set -- app --serve; exec "$@"`, "", ""},
	{`[ -z "$A" ] || exec app -c "$*"; exec "$@"`, "app", "app"},
	{`set -- app "$@"; exec "$@"`, "app", "app"},
	{`main() { PATH=/usr/bin; shift; exec §"$@"; }; main "$@"`, "git", ""},
	{`git() { :; }; export -f git; exec §"$@"`, "unknown", ""},
	{`PATH=/usr/bin; §"$@" & wait $!`, "git", ""},
	{`(PATH=/usr/bin; §"$@") | cat`, "git", ""},
	{`(. /lib.sh; true); exec "$@"`, "", ""},
	{`PATH=/usr/bin; exec §app --serve "$@"`, "git", "app"},
	{`PATH=/usr/bin; exec §/py "$@"`, "git", "/py"},
	// Any program that it runs may be the agent.
	{`PATH=/usr/bin:/bin; if [ $# = 0 ]; then §/bin/sh; else exec §"$@"; fi`, "git", ""},
	{`. /lib.sh; case $1 in agent) §/mounted/agent ;; *) exec §"$@" ;; esac`, "unknown", ""},
	{`conda run -n x §app & exec "$@"`, "unknown", ""},
	{`PATH=/usr/bin; §app & wait`, "git", "/start"},
	{`service start; exec "$@"`, "", ""},
	{`app; exit`, "/start", "/start"},
	// These can't take a recheck.
	{`PATH=/usr/bin; build() { :; }; "$@"`, "git", "git"},
	{`. /lib.sh; PATH=/usr/bin; from_lib; exec §"$@"`, "git", "unknown"},
	{`PATH=/usr/bin; exec -a name "$@"`, "git", "git"},
	{`[ -n "$A" ] && exec §"$@"; PATH=/usr/bin; eval "$@"`, "git", "git"},
	{`[ -n "$A" ] && exec §"$@"; PATH=/usr/bin; A=1 exec "$0" "$@"`, "git", "git"},
	{`PATH=/usr/bin; exec "$@"; fi`, "/start", "/start"},
}

func TestWhereAScriptHandsOver(t *testing.T) {
	for _, c := range entryScripts {
		t.Run(c.script, func(t *testing.T) {
			script, want := "#!/bin/bash\n"+unmarked(c.script), "#!/bin/bash\n"+strings.ReplaceAll(c.script, "§", recheck)
			found := entrypoint(t, "/start", "", script)
			assert.Equal(t, c.before, verdict(found))
			assert.Equal(t, []string{"/start"}, found.Args)
			if want == script {
				assert.Empty(t, found.Rechecked)
			} else {
				assert.Equal(t, map[string]string{"/start": want}, found.Rechecked)
			}
			found = entrypoint(t, "/start", "", want)
			assert.Equal(t, c.after, verdict(found))
			assert.Empty(t, found.Rechecked)
		})
	}
}

func TestWhereTheConfigHandsOver(t *testing.T) {
	for _, c := range []struct{ args, cmd, before, after string }{
		{"", "bash", "", ""},
		{"", "app", "", ""},
		{"/sbin/tini,-p,SIGTERM,--", "app", "", ""},
		{"git", "--help", "", ""},
		{"sh,-c", "app", "", ""},
		{"sh,-c", "PATH=/usr/bin; §app", "git", ""},
		{"", "sh,-c,PATH=/usr/bin; §app; rm /lock", "git", ""},
		{"", "bash,-lc,. /lib.sh && exec §app", "unknown", ""},
		{"conda,run,--no-capture-output,-n,x,§,", "bash", "unknown", ""},
		{"conda,run,-n,x,§,app", "--serve", "unknown", "app"},
		{"", "micromamba,run,§,app", "unknown", ""},
		{"conda,install", "", "conda", "conda"},
		{"env,PATH=/usr/bin,§,", "", "git", ""},
		{"env,-i,§,", "", "unknown", ""},
		{`bash,-euo,pipefail,-c,. /lib.sh && exec §"$@",--`, "", "unknown", ""},
		{"/py", "", "/py", "/py"},
		{"/missing", "", "/missing", "/missing"},
	} {
		t.Run(c.args+" "+c.cmd, func(t *testing.T) {
			found := entrypoint(t, unmarked(c.args), unmarked(c.cmd), "")
			assert.Equal(t, c.before, verdict(found))
			assert.Equal(t, strings.Join(split(c.args), ","), strings.Join(found.Args, ","))
			assert.Equal(t, strings.Join(split(c.cmd), ","), strings.Join(found.Cmd, ","))
			found = entrypoint(t, c.args, c.cmd, "")
			assert.Equal(t, c.after, verdict(found))
			assert.Len(t, slices.Concat(found.Args, found.Cmd), len(split(c.args+","+c.cmd)))
		})
	}
	assert.Empty(t, verdict(entrypoint(t, "/py,§,", "", "")), "any program may end in a recheck")
}

func TestOnlyTheLastScriptGetsTheRecheck(t *testing.T) {
	found := entrypoint(t, "/start,./inner", "", "PATH=/usr/bin; cd /bin; exec \"$@\"")
	assert.Equal(t, "git", verdict(found))
	assert.Equal(t, map[string]string{"/bin/inner": "#!/usr/bin/env -S bash -e\nexec " + recheck + `"$@"`}, found.Rechecked)
}

func TestTheConfigsCommandChangesOnlyIfItTouchesPath(t *testing.T) {
	assert.Empty(t, entrypoint(t, "", "/start", "exec app").Rechecked)
	found := entrypoint(t, "", "/start", "PATH=/usr/bin; exec app")
	assert.Equal(t, "git", verdict(found))
	assert.Equal(t, "PATH=/usr/bin; exec "+recheck+"app", found.Rechecked["/start"])
}

func TestEndlessEntrypointsEndAtALimit(t *testing.T) {
	for _, script := range []string{strings.Repeat(`set -- a "$@" "$@"; shift; `, 100) + `exec "$@"`, "#!/start sh\n"} {
		found := entrypoint(t, "/start", "", script)
		assert.Equal(t, "scripts that are too long", found.Handovers[len(found.Handovers)-1].Program)
		assert.Empty(t, found.Rechecked)
	}
}

func TestUnseenCodeIsNeverTakenForHarmless(t *testing.T) {
	for script, unknown := range map[string]bool{
		`. /opt/env`:                                               true,
		`. /opt/missing`:                                           false,
		`. "$TOOL/env"`:                                            true,
		`eval "$(tool init)"`:                                      true,
		`eval "$(dircolors -b)"`:                                   false,
		`PATH=$(tool bin):$PATH`:                                   true,
		`PATH=$PATH:$(tool bin)`:                                   false,
		`add() { PATH=$1:$PATH; }`:                                 false,
		`add() { PATH=$1:$PATH; }; add /x`:                         true,
		`. /opt/env; PATH=${PATH#*:}`:                              true,
		`. /opt/env; . ` + gate.Profile:                            false,
		`if a; then . /opt/env; else PATH=/x; fi`:                  true,
		`for i in /etc/profile.d/*; do . $i; done`:                 false,
		`for i in /etc/profile.d/*; do . $i; done; eval "$(tool)"`: true,
	} {
		got := login(t, nil, startup.SystemProfile, script, "/opt/env", ":")
		assert.Equal(t, unknown, got.Unknown, script)
		assert.Empty(t, got.Git, script)
	}
	assert.NotEmpty(t, follow(t, `if a; then PATH=/usr/bin; else PATH=$(tool); fi`).Git, "a doubt hides no finding")
}

// FuzzFollowEntrypoint checks that no script panics, and that a recheck only ever adds its words.
func FuzzFollowEntrypoint(f *testing.F) {
	for _, c := range entryScripts {
		f.Add(unmarked(c.script))
	}
	f.Fuzz(func(t *testing.T, script string) {
		if got, changed := entrypoint(t, "/start", "a", script).Rechecked["/start"]; changed {
			require.Equal(t, strings.ReplaceAll(script, recheck, ""), strings.ReplaceAll(got, recheck, ""))
		}
	})
}
