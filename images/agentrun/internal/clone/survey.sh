# shellcheck shell=sh
# Lists the work that exists only in the given folders, a line for each commit and each changed file.
# PUSHED holds the commits that the keeper has passed on.
# shellcheck disable=SC2016
find "$@" -name .git -prune -exec sh -euc '
  for repository; do
    cd "${repository%/.git}"
    common=$(git rev-parse --git-common-dir)
    # A repository that a build has fetched may have its commit under a tag alone.
    known=$(cat "$common/imgtool-cloned" 2>/dev/null || git rev-parse --tags)
    stashes=$(git rev-list --walk-reflogs --ignore-missing refs/stash --)
    printf "^%s\n" $known $PUSHED | git rev-list --ignore-missing --stdin --all $stashes --not --remotes --
    git status --porcelain --untracked-files=normal --ignore-submodules=dirty
  done' sh {} +
