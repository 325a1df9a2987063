# shellcheck shell=sh
# Fills an empty workspace from the keeper. Each repository takes eleven arguments, parents first.
set -eu
# A file that the checkout has only as an LFS pointer stays one.
export GIT_LFS_SKIP_DOWNLOAD_ERRORS=1
top=$PWD
while [ $# -gt 0 ]; do
  parent=$1 path=$2 url=$3 filter=$4 commit=$5 branch=$6 forge=$7 remote=$8 default=$9 sparse=${10} cone=${11}
  shift 11
  cd "$top/$parent"
  git clone --quiet --no-checkout --origin origin ${filter:+"--filter=$filter"} -- "$url" "$path"
  # This fails for a nested repository that .gitmodules doesn't list.
  if [ "$path" != . ] && git --literal-pathspecs submodule --quiet init -- "$path" 2>/dev/null && [ -z "$forge" ]; then
    # Set-up scripts run git submodule sync, so the URL that it gives must lead to the checkout.
    git --literal-pathspecs submodule --quiet sync -- "$path"
    git -C "./$path" config "url.$url.insteadOf" "$(git -C "./$path" config remote.origin.url)"
  fi
  cd "./$path"
  if [ -n "$sparse" ]; then
    git config core.sparseCheckout true
    git config core.sparseCheckoutCone "$cone"
    mkdir -p .git/info
    printf %s "$sparse" >.git/info/sparse-checkout
  fi
  git cat-file -e "$commit" 2>/dev/null || git fetch --quiet origin "$commit"
  git -c advice.detachedHead=false checkout --quiet ${branch:+-B "$branch"} "$commit"
  git config push.autoSetupRemote true
  if [ -n "$forge" ]; then
    git remote rename origin checkout
    git remote add origin "$forge"
    git config remote.pushDefault origin
    git config checkout.defaultRemote origin
    git fetch --quiet --no-recurse-submodules checkout "refs/remotes/$remote/*:refs/remotes/origin/*" "^refs/remotes/$remote/HEAD"
    [ -z "$default" ] || git remote set-head origin "$default" || true
    [ -z "$branch" ] || git branch --quiet "--set-upstream-to=origin/$branch" 2>/dev/null || git branch --unset-upstream || true
  fi
  git rev-list --no-walk --all --reflog >.git/imgtool-cloned
done
