package startup_test

import (
	"archive/tar"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/ci/testenv"
	"github.com/imgtool/imgtool/ci/testimage"
	"github.com/imgtool/imgtool/layers"
	"github.com/imgtool/imgtool/layers/startup"
	"github.com/imgtool/imgtool/layers/tree"
	"github.com/imgtool/imgtool/shim/gate"
)

// login returns what a login bash makes of an image with the gate's script, some gits and the given
// pairs of a file's name and its text.
func login(t testing.TB, env []string, files ...string) startup.Outcome {
	t.Helper()
	entries := testimage.Spelled("f usr/bin/git x | f home/agent/own/git x | f root/git x | f opt/caf\xe9/git x | f " + gate.Profile[1:] + " :")
	for i := 0; i < len(files); i += 2 {
		header := tar.Header{Typeflag: tar.TypeReg, Name: files[i][1:], Mode: 0o644}
		entries = append(entries, layers.Entry{Header: header, Body: []byte(files[i+1])})
	}
	image, err := (&tree.Reader{Keep: startup.IsScript}).Read(t.Context(), testimage.FromEntries(t, entries), "test")
	require.NoError(t, err)
	config := v1.Config{Env: append([]string{"PATH=/usr/bin"}, env...)}
	return startup.Follow(t.Context(), image, config, "/home/agent")[0]
}

func follow(t testing.TB, profile string) startup.Outcome {
	t.Helper()
	return login(t, nil, startup.SystemProfile, profile)
}

// realShell runs a script and then a command, and returns the last line that they print.
func realShell(t *testing.T, shell, script, command string) string {
	t.Helper()
	testenv.Need(t, shell)
	rc := filepath.Join(t.TempDir(), "rc")
	require.NoError(t, os.WriteFile(rc, []byte(script+"\necho\n"+command+"\n"), 0o600))
	cmd := exec.Command(shell, rc)
	cmd.Env = []string{"PATH=" + gate.Bin + ":/usr/bin", "HOME=/home/agent"}
	out, err := cmd.Output()
	require.NoError(t, err)
	lines := strings.Split(strings.TrimSuffix(string(out), "\n"), "\n")
	return lines[len(lines)-1]
}

func requireRead(t *testing.T, got startup.Outcome) {
	t.Helper()
	require.Empty(t, got.Unread)
	require.Empty(t, got.TooLong)
}

var bashScripts = []string{
	`PATH+=:/usr/bin`,
	`PATH=/x; PATH+=:/usr/bin`,
	`declare -gx PATH='/usr/bin'`,
	`builtin export PATH=/usr/bin`,
	`PATH=$'/usr/\x62in'`,
	`[[ a == a && b == b ]] && PATH=/usr/bin`,
	`function f { PATH=/usr/bin; }; f`,
	`A=(x PATH=/usr/bin)`,
	`shopt -s lastpipe; echo | { PATH=/usr/bin; }`,
	"source /dev/stdin <<'E'\nPATH=/usr/bin\nE",
	"if false; then echo ${(%):-%x} ${=A}; fi\nPATH=/usr/bin",
	"A=a; : ${A^^} ${!A*}\nif false; then : ${(k)A}; fi; : ${A^^} ${!A*}; PATH=/usr/bin",
}

var posixScripts = []string{
	`PATH=/usr/bin`,
	`PATH=$PATH:/usr/bin`,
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
	`PATH=${PATH#*:}`,
	`PATH=/usr/bin:$PATH; PATH=${PATH#/usr/bin:}`,
	`PATH=/usr/bin export PATH`,
	`\export PATH=/usr/bin`,
	`V=PATH; export $V=/usr/bin`,
	`PATH=~/own:$PATH`,
	"PATH=/opt/caf\xe9:$PATH # caf\xe9",

	// Here-documents.
	": <<E\nPATH=/usr/bin\nE",
	"PATH=/usr/bin\n: <<-'E'\n\tPATH=/opt/deny-gate/bin\n\tE",
	": <<E; PATH=/usr/bin\nit's\nE",
	"eval \"$(cat <<'E'\nPATH=/usr/bin\nE\n)\"",

	// Quotes, comments and continued lines.
	": '\nPATH=/usr/bin\n'",
	"A=\"\n\"; PATH=/usr/bin",
	`: \"; PATH=/usr/bin; : \"`,
	`: \; PATH=/usr/bin`,
	`PATH=/usr/b\in`,
	`T=/usr/bin; PATH='$T':$PATH`,
	"# a comment \\\nPATH=/usr/bin",
	"PA\\\nTH=/usr/bin",
	": a#b; PATH=/usr/bin",
	`PATH=/usr/bin 2>/dev/null`,
	`! PATH=/usr/bin`,
	`PATH=${A:-${B:-${C:-/usr}}}/bin`,

	// Subshells.
	"(\nPATH=/usr/bin\n)",
	"PATH=/usr/bin; (true; PATH=/opt/deny-gate/bin; true)",
	"A=$(\nPATH=/usr/bin\n)",
	`PATH=/usr/bin | true`,
	`PATH=/usr/bin & wait`,

	// Branches and loops.
	`case a in (a|b) PATH=/usr/bin ;; esac`,
	`case a in b) : ;; PATH=/usr/bin) : ;; esac`,
	`case a in a) PATH=/usr/bin ;; *) PATH=/opt/deny-gate/bin:$PATH ;; esac`,
	`if true; then PATH=/usr/bin; elif true; then :; else PATH=/opt/deny-gate/bin; fi`,
	`PATH=/usr/bin; case $PATH in /opt/deny-gate/*) ;; *) PATH=/opt/deny-gate/bin:$PATH ;; esac`,
	`while PATH=/usr/bin; do break; done`,
	`D=/usr/bin; for D in /x; do PATH=$D:$PATH; done`,
	`if true; then OLD=$PATH; PATH=/usr/bin; PATH=$OLD; fi`,

	// Code that doesn't run clears nothing.
	`PATH=/usr/bin:$PATH; if [ -n "$NEVER" ]; then PATH=${PATH#/usr/bin:}; fi`,
	`PATH=/usr/bin:$PATH; false && PATH=${PATH#*:}`,
	`OLD=$PATH; PATH=/usr/bin; while false; do PATH=$OLD; done; for i in $NONE; do PATH=$OLD; done`,
	`PATH=/usr/bin:$PATH; undo() { PATH=${PATH#/usr/bin:}; }; eval "$(true)"`,
	`OLD=$PATH; restore() { PATH=$OLD; }; PATH=/usr/bin; trap restore INT; trap 'PATH=$OLD' HUP`,
	`OLD=$PATH; PATH=/usr/bin; true | PATH=$OLD`,
	`PATH=/usr/bin; if true; then f() { PATH=/opt/deny-gate/bin; }; fi`,

	// Functions and eval.
	"f() {\nPATH=/usr/bin\n}\nPATH=/opt/deny-gate/bin\nf",
	"PATH=/usr/bin\nf() {\nPATH=/opt/deny-gate/bin\n}",
	`f() { g; }; g() { PATH=/usr/bin; }; f`,
	`f() ( PATH=/usr/bin ); f`,
	`f() { local PATH; PATH=/usr/bin; }; f`,
	`f() { local d=/usr/bin; PATH=$d; }; f`,
	`d=/usr/bin; f() { local d=/x; }; f; PATH=$d`,
	`f() { local d=/x; }; f; PATH=${d:-/usr/bin}`,
	`f() { PATH=/usr/bin; false && f; true; }; f`,
	`if true; then f() { PATH=/usr/bin; }; else f() { :; }; fi; f`,
	`f() { PATH=/usr/bin; }; $(echo f)`,
	`set_a() { PATH=/usr/bin; }; set_$(echo a)`,
	`f() { PATH=/usr/bin; }; c='f arg'; $c`,
	`f() { PATH=$D; }; D=/usr/bin; f`,
	`f() { PATH=/usr/bin; }; eval "$(echo :; echo f)"`,
	`add() { if [ "$2" = last ]; then PATH=$PATH:$1; else PATH=$1:$PATH; fi; }; add /usr/bin last`,
	`eval 'PATH=/usr/bin:$PATH'`,
	`trap 'PATH=/usr/bin' EXIT`,
	`f() { PATH=/usr/bin; }; trap f USR1; kill -USR1 $$`,
}

func TestTheFirstGitIsTheOneThatARealShellLeavesFirst(t *testing.T) {
	for shell, scripts := range map[string][]string{"bash": append(bashScripts, posixScripts...), "dash": posixScripts} {
		for _, script := range scripts {
			t.Run(shell+" "+script, func(t *testing.T) {
				want := ""
				for folder := range strings.SplitSeq(realShell(t, shell, script, `echo "$PATH"`), ":") {
					if folder == gate.Bin {
						break
					}
					if folder == "/usr/bin" || folder == "/home/agent/own" || folder == "/opt/caf\xe9" {
						want = folder + "/git"
						break
					}
				}
				got := follow(t, script)
				require.Equal(t, want, got.Git)
				requireRead(t, got)
			})
		}
	}
}

func TestGitIsDefinedWhereBashDefinesIt(t *testing.T) {
	for script, byPath := range map[string]bool{
		`alias git=hub`:                                                               false,
		`alias l=ls git=/usr/bin/git`:                                                 true,
		`\alias -- 'git'="/usr/bin/git -p"`:                                           true,
		`G=/usr/bin/git; alias git=$G`:                                                true,
		`alias git=~/own/git`:                                                         true,
		`alias git=/mounted/later/git`:                                                true,
		`alias git=` + gate.Shim:                                                      false,
		`alias git=hub # not /usr/bin/git`:                                            false,
		`alias g=/usr/bin/git gitk=x`:                                                 false,
		`hash -p /usr/bin/git git`:                                                    true,
		"git()\n{\n/usr/bin/git \"$@\"\n}":                                            true,
		"git() { command git >>/a/git.log; }":                                         false,
		`function git { command git "$@"; }`:                                          false,
		`function git-up { /usr/bin/git; }`:                                           false,
		`eval 'git() { /usr/bin/git; }'`:                                              true,
		`f() { alias git=/usr/bin/git; }; f`:                                          true,
		`alias git='${GIT:-/usr/bin/git}'`:                                            true,
		`git() { env A=b /mounted/later/git "$@"; }`:                                  true,
		`git() { nice /usr/bin/git "$@" | cat; }`:                                     true,
		`git() { local g=/usr/bin/git; $g "$@"; }`:                                    true,
		`git() { [ -x /usr/bin/git ] && [[ -x /usr/bin/git ]] && command git "$@"; }`: false,
		`git() { cd ~/src/git; command git -C "$HOME/.config/git" "$@"; }`:            false,
		`: "then alias git=/usr/bin/git"`:                                             false,
		": <<E\ngit() { /usr/bin/git; }\nE":                                           false,
		`(true; alias git=/usr/bin/git; true)`:                                        false,
	} {
		t.Run(script, func(t *testing.T) {
			got := follow(t, script)
			requireRead(t, got)
			if realShell(t, "bash", script, `{ alias git || declare -F git || hash -t git; } &>/dev/null; echo $?`) != "0" {
				require.Empty(t, got.Definitions)
				return
			}
			require.Len(t, got.Definitions, 1)
			require.Equal(t, byPath, got.Definitions[0].ByPath)
		})
	}
}

func TestCodeThatRunsOutOfSightIsFollowed(t *testing.T) {
	const f = "f() { PATH=/usr/bin; }\n"
	for _, profile := range []string{
		`PROMPT_COMMAND="f;$PROMPT_COMMAND"; ` + f,
		f + `PROMPT_COMMAND=(true f)`,
		f + `. /opt/tool/env`,
		`A=${ PATH=/usr/bin; }`,
		`cd() { builtin cd "$@" && PATH=/usr/bin:$PATH; }`,
		`PROMPT_COMMAND='PATH=/usr/bin'`,
		`OLD=$PATH; PATH=/usr/bin; PROMPT_COMMAND='PATH=$OLD'`,
	} {
		require.Equal(t, "/usr/bin/git", login(t, nil, startup.SystemProfile, profile, "/opt/tool/env", "f").Git, profile)
	}
}

func TestTheSetterIsTheScriptThatHoldsTheAssignment(t *testing.T) {
	got := login(t, nil, startup.SystemProfile, "f() { PATH=/usr/bin; }", "/home/agent/.profile", "f")
	require.Equal(t, startup.SystemProfile, got.Setter.Path)
	require.Equal(t, []string{startup.SystemProfile, "/home/agent/.profile"}, got.Leaving)
}

func TestVariablesInBashEnvAreExpanded(t *testing.T) {
	for _, name := range []string{"~/rc", "$HOME/rc", "${RC:-$HOME}/rc"} {
		require.Equal(t, "/usr/bin/git", login(t, []string{"BASH_ENV=" + name}, "/home/agent/rc", "PATH=/usr/bin").Git, name)
	}
}

func TestEveryKindOfLoopReadsTheProfileFolder(t *testing.T) {
	for _, loop := range []string{
		`for i in /etc/profile.d/*.sh /etc/profile.d/local; do [ -r "$i" ] && . "$i" >/dev/null; done`,
		`for i in $(run-parts --list --regex '\.sh$' /etc/profile.d); do . $i; done`,
		`for i in $(ls /etc/profile.d/); do source /etc/profile.d/$i; done`,
		`i=/x; while read -r i; do . "$i"; done < <(find /etc/profile.d -name '*.sh')`,
		`load() { for i in "$1"/*.sh; do . "$i"; done; }; load '/etc/profile.d'`,
		`all=(/etc/profile.d/*.sh); for ((i = 0; i < ${#all[@]}; i++)); do . "${all[i]}"; done`,
		`eval "$(cat /etc/profile.d/*.sh)"`,
	} {
		got := follow(t, "PATH=/usr/bin\n"+loop)
		require.Empty(t, got.Git, loop)
		requireRead(t, got)
		require.NotEmpty(t, login(t, nil, startup.SystemProfile, loop, "/etc/profile.d/z.sh", "PATH=/usr/bin").Git, loop)
	}
	for _, noLoop := range []string{
		`mkdir -p /etc/profile.d`,
		`(for i in /etc/profile.d/*.sh; do . $i; done)`,
		`f() { for i in /etc/profile.d/*.sh; do . $i; done; }`,
		`: /etc/profile.d/a.sh; . "$A"`,
	} {
		require.NotEmpty(t, follow(t, "PATH=/usr/bin\n"+noLoop).Git, noLoop)
	}
}

func TestThisSystemsOwnScriptsGiveNoFinding(t *testing.T) {
	var files []string
	for name, source := range map[string]string{
		"/etc/profile": "/etc/profile", "/etc/bash.bashrc": "/etc/bash.bashrc",
		"/home/agent/.profile": "/etc/skel/.profile", "/home/agent/.bashrc": "/etc/skel/.bashrc",
	} {
		text, err := os.ReadFile(source)
		if err != nil {
			t.Skipf("these are Debian's scripts: %v", err)
		}
		files = append(files, name, string(text))
	}
	got := login(t, nil, files...)
	requireRead(t, got)
	require.Empty(t, got.Git)
	require.Empty(t, got.Definitions)
}

func TestAScriptThatCannotBeParsedIsUnreadAndTheRestOfItIsFollowed(t *testing.T) {
	for _, script := range []string{
		"PATH=/usr/bin\nfi hunter2",
		"(true) hunter2\nPATH=/usr/bin",
		"fi hunter2\nPATH=/usr/bin",
		"if true; then\nPATH=/usr/bin\n: 'hunter2",
		": <<hunter2\nPATH=/usr/bin",
		"if true; then PATH=/usr/bin\nx=$((echo hunter2) | cat)\nfi",
		"if true; then\nx=$((echo hunter2) | cat); PATH=/usr/bin\nfi",
	} {
		got := follow(t, script)
		require.Len(t, got.Unread, 1, script)
		require.ErrorIs(t, got.Unread[0].Err, tree.ErrUnreadable)
		require.Regexp(t, `: the first command from line \d on can't be parsed$`, got.Unread[0].Err.Error())
		require.Equal(t, "/usr/bin/git", got.Git, script)
	}
}

func TestNothingOfTheHostIsReadOrRun(t *testing.T) {
	t.Setenv("TOOLS", "/usr/bin")
	mark := filepath.Join(t.TempDir(), "mark")
	got := login(t, nil, startup.SystemProfile,
		fmt.Sprintf(": $(touch %s) <(touch %[1]s) >%[1]s; PATH=$TOOLS:~root:/usr/bi?:$PATH", mark))
	require.Empty(t, got.Git)
	require.NoFileExists(t, mark)
}

func TestHostileScriptsEndAtALimit(t *testing.T) {
	many := strings.Repeat
	calls := "f0() { :; }\n"
	for i := range 60 {
		calls += fmt.Sprintf("f%d() { f%d; f%[2]d; }\n", i+1, i)
	}
	for name, script := range map[string]string{
		"subshells":     many("( ", 2e6),
		"arithmetic":    ": $((" + many("(", 4e6),
		"substitutions": many(`"$(`, 1e6),
		"defaults":      many("${a:-", 8e5),
		"a chain":       many(":&&", 1e5) + ":",
		"a sum":         ": $((" + many("1+", 1e5) + "1))",
		"statements":    many(":;", 2e6),
		"errors":        many("{\n", 100) + many(":\n", 1e5),
		"doubling":      "A=a\n" + many("A=$A$A\n", 100),
		"one wide word": "A=" + many("a", 1e5) + "\nB=" + many("$A", 1e6),
		"a pattern":     "A=" + many("a", 1e5) + "\n: ${A%%" + many("*a", 1e4) + "b}",
		"a long home":   "HOME=/" + many("a", 1e6) + "\nPATH=" + many("~:", 1e5),
		"calls":         calls + "f60",
		"eval":          `A='eval "$A"'; eval "$A"`,
	} {
		t.Run(name, func(t *testing.T) {
			require.Equal(t, startup.SystemProfile, follow(t, script).TooLong)
		})
	}
}

func TestALargeCompletionScriptIsRead(t *testing.T) {
	var script strings.Builder
	for i := 0; script.Len() < 1200<<10; i++ {
		fmt.Fprintf(&script, "_tool_%d() {\n\tlocal flags=()\n\tflags+=(\"--output=\")\n\t_tool_%d \"$@\"\n}\n", i+1, i)
	}
	requireRead(t, follow(t, script.String()))
}

func TestSourceLoopsAndBracesAreNotUnrolled(t *testing.T) {
	got := login(t, nil, startup.SystemProfile, ": {1..999999999}{1..999999999}; . /etc/bashrc",
		"/etc/bashrc", ". /etc/profile; . /etc/bashrc; PATH=/usr/bin")
	requireRead(t, got)
	require.Equal(t, "/usr/bin/git", got.Git)
}

// FuzzFollow checks that no script panics, and that none hides an alias on the line before it.
func FuzzFollow(f *testing.F) {
	for _, script := range append(bashScripts, posixScripts...) {
		f.Add(script)
	}
	f.Add("git() { /usr/bin/git; }; for i in /etc/profile.d/*.sh; do . $i; done; : ${a[1]/b/c} $((1+a)) <(b)")
	f.Fuzz(func(t *testing.T, script string) {
		got := follow(t, "alias git=hub\n"+script)
		require.True(t, len(got.Definitions) > 0 || got.TooLong != "")
		require.True(t, got.Git == "" || got.Setter != nil)
	})
}
