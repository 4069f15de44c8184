#!/bin/sh
# In a checkout: prints the branch's commit, perhaps one of all that is not on it, and their pack.
# The extent `clean` refuses what `all` saves.
set -eu
branch=$1 base=$2 extent=$3 left=
scratch=$(mktemp -d)
exec 2>"$scratch/errors"
trap '[ $? = 0 ] || cat "$scratch/errors"; rm -rf "$scratch"' EXIT
export LC_ALL=C GIT_NO_REPLACE_OBJECTS=1 GIT_DIR=.git GIT_WORK_TREE=.
refuse() {
    printf '%s\n' "$@"
    exit 1
}

if [ "$extent" = clean ]; then
    [ "$(git symbolic-ref --quiet HEAD)" = "$branch" ] || refuse "you have left your branch"
    dirty=$(git status --porcelain --untracked-files=all)
    [ -z "$dirty" ] || refuse "the working tree is dirty:" "$dirty"
    tip=$(git rev-parse --verify "$branch^{commit}")
else
    # Programs such as Go leave directories that could not be removed.
    find . "$XDG_CACHE_HOME/.." -type d ! -perm -700 -exec chmod u+rwx {} \; 2>/dev/null || true
    tip=$(git rev-parse --quiet --verify "$branch^{commit}") || tip=$base
    head=$(git rev-parse --quiet --verify "HEAD^{commit}") || head=$tip
    rm -f .git/index.lock
    git add --all
    tree=$(git write-tree)
    if [ "$tree" != "$(git rev-parse "$tip^{tree}")" ]; then
        left=$(git -c user.name=Sentinel -c user.email=sentinel@sentinel.invalid \
            commit-tree --no-gpg-sign -p "$tip" -p "$head" -m "Uncommitted work" "$tree")
    fi
fi
# git would keep only the id of its commit.
if git diff-index --cached "$base" | grep -q '^:[0-7]* 160000' &&
    [ -n "$(find . -mindepth 2 -name .git -print -quit)" ]; then
    refuse "it holds another repository"
fi
printf '%s\n' "$tip" "^$base" ${left:+"$left"} | git pack-objects --quiet --revs --stdout >"$scratch/pack"
echo "$tip $left"
cat "$scratch/pack"
