package gitshim_test

import (
	"flag"
	"math/rand/v2"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/shim/gate"
)

var (
	seed   = flag.Uint64("seed", 1, "seed of the generated pushes")
	pushes = flag.Int("pushes", 150, "number of generated pushes")
)

const everyKindOfRef = `git push -q origin HEAD:refs/cdx/old HEAD:refs/heads/wip/rewound main:refs/wip/odd main:refs/heads/topic
	main_moved; git branch topic; git branch wip/new; git branch wip/rewound HEAD^; git tag wip/tag; git tag -am v v1
	git branch -qu origin/main wip/new; rm -rf /sandbox/elsewhere`

func generatePush(r *rand.Rand) string {
	pick := func(words ...string) string { return words[r.IntN(len(words))] }
	some := func(most int, word func() string) (text string) {
		for range r.IntN(most + 1) {
			text += " " + word()
		}
		return text
	}
	name := func() string {
		return pick("", "", "heads/", "refs/heads/") + pick("wip/a", "wip/a", "wip/new", "wip/new", "wip/rewound", "wip/odd", "wip/tag", "main", "topic")
	}
	refspec := func() string {
		return pick(name(), name(), name()+":"+name(), "HEAD:"+name(), "HEAD:"+name(), "HEAD", "HEAD:refs/cdx/new", "refs/heads/wip/*",
			pick(":", ":"+name(), "+"+name(), "v1", "v1:"+name(), "refs/heads/*", "refs/heads/*:refs/cdx/*", "^refs/heads/main"))
	}
	setting := func() string {
		return pick("push.default "+pick("upstream", "matching", "current", "simple"), "push.default upstream", "remote.origin.push "+refspec(),
			"push.followTags true", "push.autoSetupRemote true", "remote.pushDefault spare", "branch.wip/a.merge refs/heads/topic",
			pick("remote.origin.mirror true", "submodule.recurse true", "remote.origin.pushurl $HUB/spare.git"))
	}
	options := some(2, func() string {
		return pick("-q", "-u", "-v", "--atomic", "--prune", "--porcelain", "--no-force", "--no-follow-tags", "--no-dry-run", "--repo origin",
			pick("-n", "-uf", "--all", "--tags", "--follow", "--mirror", "--del", "--force-with-lease"))
	})
	arguments := pick("", " origin"+some(2, refspec), " origin "+refspec(), " spare "+refspec(), " $HUB/origin.git "+refspec())
	return "set -f; git switch -q " + pick("wip/a", "wip/a", "wip/new", "wip/rewound", "main") + ";" +
		some(2, func() string { return "git config " + pick("", "--global ") + setting() + ";" }) +
		" git" + some(1, func() string { return "-c " + strings.Replace(setting(), " ", "=", 1) }) +
		pick(" push", " push", " -c alias.up=push up") + pick(options+arguments, arguments+options)
}

// The lanes are spelled out here so that the test doesn't rest on the code it checks.
var lanes = regexp.MustCompile(`^refs/(cdx|harness-seat|heads/factory-result|heads/wip)/`)

func TestNothingAllowedMovesARefOutsideTheLanes(t *testing.T) {
	// Each remote logs what it was really asked to do, and whether that was a fast-forward.
	prepare(t, inside, everyKindOfRef+`
		for remote in $HUB/*; do mkdir $remote/hooks; script $remote/hooks/update \
			'case $2 in 0000000*) kind=new ;; *) git merge-base --is-ancestor $2 $3 2>/dev/null && kind=forward ;; esac
			echo "$1 ${kind:-lossy}" >>/sandbox/updates'
		done; rm -rf /opt/start; cp -a /sandbox /opt/start`)
	r := rand.New(rand.NewPCG(*seed, 0))
	moved, denied := 0, 0
	for range *pushes {
		script := generatePush(r)
		got := run(t, gatedPath, "/", "rm -rf /sandbox; cp -a /opt/start /sandbox; cd $INSIDE; "+script)
		updates := files(t)["/sandbox/updates"]
		for line := range strings.Lines(updates) {
			require.True(t, lanes.MatchString(line) && !strings.Contains(line, "lossy"), "%s\nupdated %s", script, line)
		}
		if got.Code == gate.ExitDenied {
			require.Empty(t, updates, script)
			denied++
		} else if updates != "" {
			moved++
		}
	}
	require.Greater(t, moved, *pushes/10, "too few pushes were allowed for the test to mean anything")
	require.Greater(t, denied, *pushes/10)
}
