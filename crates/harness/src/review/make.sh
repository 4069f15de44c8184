#!/bin/sh
# Beside the mirror: makes `next`, a checkout that shares no file with it and has no remote.
set -eu
branch=$1 agent=$2 uncommitted=$3
git init --quiet --template= --initial-branch="$branch" next
cd next
git fetch --quiet --no-tags --no-write-fetch-head --no-auto-gc --update-shallow --update-head-ok \
    ../mirror.git "refs/heads/$branch:refs/heads/$branch" ${uncommitted:+"$uncommitted:$uncommitted"}
git config user.name >/dev/null || git config user.name "$agent"
git config user.email >/dev/null || git config user.email "$agent@sentinel.invalid"
git read-tree --reset -u "${uncommitted:-HEAD}"
if [ -n "$uncommitted" ]; then git reset --quiet; fi
