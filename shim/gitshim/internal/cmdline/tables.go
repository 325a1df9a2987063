package cmdline

import "strings"

type arity int

const (
	noValue arity = iota
	needsValue
	optionalValue // only attached: --prune=now, -uno
)

type spec struct {
	short, long string
	value       arity
}

// HasTable reports whether the verb's options are known.
func HasTable(verb string) bool { return tableText(verb) != "" }

func table(verb string) []spec {
	entries := strings.Fields(tableText(verb))
	specs := make([]spec, len(entries))
	for i, entry := range entries {
		s := &specs[i]
		if name, found := strings.CutSuffix(entry, "="); found {
			entry, s.value = name, needsValue
		} else if name, found := strings.CutSuffix(entry, "?"); found {
			entry, s.value = name, optionalValue
		}
		if short, long, both := strings.Cut(entry, "|"); both || len(entry) == 1 {
			s.short, s.long = short, long
		} else {
			s.long = entry
		}
	}
	return specs
}

const (
	checkoutCommon = ` q|quiet recurse-submodules? progress m|merge conflict=`
	checkoutBranch = ` guess d|detach t|track? f|force orphan= overwrite-ignore ignore-other-worktrees`
	checkoutPaths  = ` overlay 2|ours 3|theirs p|patch ignore-skip-worktree-bits pathspec-from-file= pathspec-file-nul`
	mergeCommon    = ` n stat summary log? squash commit cleanup= ff ff-only verify-signatures s|strategy= X|strategy-option=
		v|verbose q|quiet allow-unrelated-histories progress S|gpg-sign? autostash`
	pushCommon = ` v|verbose q|quiet receive-pack= exec= all n|dry-run mirror f|force signed? progress thin atomic
		force-with-lease? force-if-includes`
	reflogCommon = ` n|dry-run rewrite updateref verbose`
)

// tableText lists a verb's options in git 2.39 to 2.47 as SHORT|LONG, followed by = where a value
// is needed and by ? where one may be attached. It is text in a switch, so that a command pays only
// for its own table.
func tableText(verb string) string {
	switch verb {
	case "am":
		return `i|interactive n|no-verify b|binary 3|3way q|quiet s|signoff u|utf8 k|keep keep-non-patch m|message-id
			keep-cr c|scissors quoted-cr= whitespace= ignore-space-change ignore-whitespace directory= exclude= include=
			C= p= patch-format= reject resolvemsg= continue r|resolved skip abort quit show-current-patch? retry
			allow-empty committer-date-is-author-date ignore-date rerere-autoupdate S|gpg-sign? empty= rebasing`
	case "branch":
		return `v|verbose q|quiet t|track? set-upstream u|set-upstream-to= unset-upstream color? r|remotes contains=
			no-contains= with= without= abbrev? a|all d|delete D m|move M omit-empty c|copy C l|list show-current
			create-reflog edit-description f|force merged= no-merged= column? sort= points-at= i|ignore-case
			recurse-submodules format=`
	case "checkout":
		return `b= B= l` + checkoutCommon + checkoutBranch + checkoutPaths
	case "checkout-index":
		return `a|all ignore-skip-worktree-bits f|force q|quiet n|no-create u|index z stdin temp prefix= stage=`
	case "clean":
		return `q|quiet n|dry-run f|force i|interactive d e|exclude= x X`
	case "commit":
		return `q|quiet v|verbose F|file= author= date= m|message= c|reedit-message= C|reuse-message= fixup= squash=
			reset-author trailer= s|signoff t|template= e|edit cleanup= status S|gpg-sign? a|all i|include interactive
			p|patch o|only n|no-verify dry-run short branch ahead-behind porcelain long z|null amend no-post-rewrite
			u|untracked-files? pathspec-from-file= pathspec-file-nul allow-empty allow-empty-message`
	case "gc":
		return `q|quiet prune? cruft max-cruft-size= aggressive auto detach force keep-largest-pack`
	case "maintenance run":
		return `auto detach schedule= quiet task=`
	case "merge":
		return `e|edit rerere-autoupdate m|message= F|file= into-name= abort quit continue overwrite-ignore signoff
			no-verify` + mergeCommon
	case "prune":
		return `n|dry-run v|verbose progress expire= exclude-promisor-objects`
	case "pull":
		return `recurse-submodules? r|rebase? signoff? edit verify all a|append upload-pack= f|force t|tags p|prune j|jobs?
			dry-run k|keep depth= shallow-since= shallow-exclude= deepen= unshallow update-shallow refmap=
			o|server-option= 4|ipv4 6|ipv6 negotiation-tip= show-forced-updates set-upstream` + mergeCommon
	case "push":
		return `repo= branches d|delete tags porcelain recurse-submodules= u|set-upstream prune no-verify follow-tags
			o|push-option= 4|ipv4 6|ipv6` + pushCommon
	case "read-tree":
		return `super-prefix= index-output= empty v|verbose m trivial aggressive reset prefix= u exclude-per-directory= i
			n|dry-run no-sparse-checkout debug-unpack recurse-submodules? q|quiet`
	case "rebase":
		return `onto= keep-base no-verify q|quiet v|verbose n|no-stat signoff committer-date-is-author-date
			reset-author-date ignore-date C= ignore-whitespace whitespace= f|force-rebase no-ff continue skip abort quit
			edit-todo show-current-patch apply m|merge i|interactive p|preserve-merges rerere-autoupdate empty=
			k|keep-empty autosquash update-refs S|gpg-sign? autostash x|exec= allow-empty-message r|rebase-merges?
			fork-point s|strategy= X|strategy-option= root reschedule-failed-exec reapply-cherry-picks`
	case "reflog delete":
		return reflogCommon
	case "reflog expire":
		return `expire= expire-unreachable= stale-fix all single-worktree` + reflogCommon
	case "repack":
		return `a A cruft cruft-expiration= max-cruft-size= d f F n q|quiet l|local b|write-bitmap-index i|delta-islands
			unpack-unreachable= k|keep-unreachable window= window-memory= depth= threads= max-pack-size= filter=
			pack-kept-objects keep-pack= g|geometric= m|write-midx expire-to= filter-to=`
	case "reset":
		return `q|quiet no-refresh mixed soft hard merge keep recurse-submodules? p|patch N|intent-to-add
			pathspec-from-file= pathspec-file-nul`
	case "restore":
		return `s|source= S|staged W|worktree ignore-unmerged` + checkoutCommon + checkoutPaths
	case "send-pack":
		return `remote= push-option= stateless-rpc stdin helper-status` + pushCommon
	case "stash drop":
		return `q|quiet`
	case "subtree":
		return `q|quiet d|debug P|prefix= annotate= b|branch= ignore-joins onto= rejoin squash m|message=`
	case "switch":
		return `c|create= C|force-create= discard-changes` + checkoutCommon + checkoutBranch
	case "update-ref":
		return `m= d no-deref z stdin create-reflog`
	}
	return ""
}
