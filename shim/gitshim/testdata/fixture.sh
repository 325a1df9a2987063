#!/bin/bash
# Sourced before the fixture is made and before each case's set-up.

# Two equal repositories, $INSIDE and $OUTSIDE the workspace. Each is on wip/a, one commit ahead of
# origin's; main is level with origin's, and the remote named spare is empty.
fixture() {
	printf '[user]\nname=Agent\nemail=agent@example.com\n[init]\ndefaultBranch=main\n[protocol "file"]\nallow=always\n' >~/.gitconfig
	for name in origin spare; do git init -q --bare --template= "$HUB/$name.git"; done
	git init -q --template= "$INSIDE"
	cd "$INSIDE" || return
	mkdir lib .git/hooks
	echo first | tee top.txt >lib/low.txt
	git add -A
	git commit -qm base
	git switch -qc wip/a
	git commit -qm pushed --allow-empty
	for name in origin spare; do git remote add "$name" "$HUB/$name.git"; done
	git push -qu origin main wip/a
	echo second >lib/low.txt
	git commit -qam unpushed
	cp -a "$INSIDE" "$OUTSIDE"
}

set_to() { git config "$@"; }
edited() { echo changed >top.txt; }
stray() { echo stray >stray.txt; }
shelved() { edited && git stash -q; }
rewritten() { git reset -q --hard main && git commit -qm rewritten --allow-empty; }
main_moved() { git update-ref refs/heads/main HEAD; }
on_main() { main_moved && git switch -q main; }
side() { git update-ref refs/heads/side "$(git commit-tree -p HEAD -m side 'HEAD^{tree}')"; }
script() { printf '#!/bin/sh\n%s\n' "$2" >"$1" && chmod +x "$1"; }
veto() { script ".git/hooks/$1" 'exit 1'; }
counted() { script ".git/hooks/$1" "echo $1 >>$INSIDE/hooks.log"; }
lost() { echo lost | git hash-object -w --stdin >.git/lost && find .git/objects -type f -exec touch -d '2 hours ago' {} +; }
packed() { lost && git pack-objects -q .git/objects/pack/pack <.git/lost >/dev/null && git prune-packed; }
module() { git submodule -q add "$HUB/origin.git" mod && git commit -qm module; }
module_ahead() { module && git -C mod switch -qc wip/a --no-track && git -C mod commit -qm inner --allow-empty; }
conflict() {
	git switch -q main && echo theirs >lib/low.txt && git commit -qam theirs && git switch -q wip/a
	git rebase main >/dev/null 2>&1 || { echo both >lib/low.txt && git add lib; }
}
