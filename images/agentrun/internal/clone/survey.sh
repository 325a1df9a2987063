# shellcheck shell=sh
# Lists the work that exists only in some repositories, each given by its .git or by the HEAD of a
# submodule's git folder. A line is a commit, a changed file, "stash", or "gone" and a worktree.
# PUSHED holds the commits that the keeper has passed on.
# shellcheck disable=SC2086 # the lists are of commits
set -euf
for found; do
  unset GIT_DIR GIT_WORK_TREE
  cd "${found%/*}"
  case $found in
  */.git)
    git status --porcelain --untracked-files=normal --ignore-submodules=dirty
    git worktree list --porcelain | while read -r key value; do
      [ "$key" != worktree ] || [ -e "$value" ] || echo "gone $value"
    done
    ;;
  *)
    # A submodule's commits outlast its files.
    [ -d objects ] || continue
    export GIT_DIR=. GIT_WORK_TREE=/
    ;;
  esac

  if ! known=$(cat "$(git rev-parse --git-common-dir)/imgtool-cloned" 2>/dev/null); then
    # What a build has only fetched may be under a tag alone, or from a folder.
    made=$(git log --walk-reflogs --all -E --grep-reflog='^(commit|cherry-pick|revert|am|rebase|merge)' --format=--no-contains=%H)
    known=$(git tag --format='%(objectname)' $made)
    [ -n "$made" ] || known="$known $(git rev-parse --remotes)"
  fi
  # A remote in the container is no place of safety.
  for remote in $(git remote); do
    case $(git remote get-url "$remote") in
    file://* | *://localhost* | *://127.*) ;;
    *://* | *@*:*) known="$known $(git rev-parse --remotes="$remote")" ;;
    esac
  done
  stashes=$(git rev-list --walk-reflogs --ignore-missing refs/stash --)
  tips=
  for stash in $stashes; do
    echo stash
    tips="$tips $stash^"
  done
  # Commits on a detached HEAD are in no ref once it has moved on.
  tips="$tips $(git log --walk-reflogs --ignore-missing --format=%gs HEAD -- | while read -r action _ _ from _; do
    case $action$from in checkout:*[!0-9a-f]*) ;; checkout:????????????????????????????????????????*) echo "$from" ;; esac
  done)"
  printf '^%s\n' $known $PUSHED | git rev-list --ignore-missing --stdin --exclude=refs/stash --all $tips --
done
