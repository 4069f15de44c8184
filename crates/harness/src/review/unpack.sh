#!/bin/sh
# Beside the mirror: takes in a checkout's pack, if every object in it is sound, and moves the refs.
set -eu
branch=$1 tip=$2 recovery=$3 left=$4
export GIT_DIR=mirror.git
git index-pack --stdin --strict >/dev/null
git rev-list --quiet --objects "$tip" ${left:+"$left"} --not --all
for commit in "$tip" ${left:+"$left"}; do
    [ "$(git cat-file -t "$commit")" = commit ]
done
rm -f "mirror.git/$branch.lock" "mirror.git/$recovery.lock"
git update-ref "$branch" "$tip"
if [ -n "$left" ]; then git update-ref "$recovery" "$left"; fi
