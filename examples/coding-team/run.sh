#!/usr/bin/env bash
# Has a team change code on a branch, which is pushed only if you say so.
# shellcheck source=examples/scratch.sh
source "$(dirname "$0")/../scratch.sh"

show sentinel datasource add app git "$PWD"
show sentinel datasource sync app
show sentinel team run crew 'Let greet.sh take a name, and greet the world without one'

# Prints a field of the JSON on standard input.
field() { grep -o "\"$1\":\"[0-9a-f]*\"" | cut -d '"' -f 4; }
run=$(sentinel review list --json | field run_id)
commit=$(sentinel review show "$run" --json | field commit)
show sentinel review show "$run"

read -rp 'Push this commit to the scratch repository? [y/N] ' answer || true
if [[ $answer == y ]]; then
  show sentinel review push "$run" "$commit"
else
  show sentinel review reject "$run"
fi
show git --no-pager log --oneline --decorate --all
