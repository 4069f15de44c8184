# shellcheck shell=bash
# Gives an example a scratch home with a git project in it, and goes there.
set -euo pipefail

example=$(cd "$(dirname "$0")" && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

export HOME=$scratch SENTINEL_HOME=$scratch/.sentinel SENTINEL_CONFIG=$scratch/.sentinel/sentinel.yaml
unset CLAUDE_CONFIG_DIR XDG_CONFIG_HOME "${!GIT_@}"
mkdir -m 700 "$SENTINEL_HOME"
touch "$SENTINEL_CONFIG"
if [[ -d $example/state ]]; then cp -R "$example/state/." "$SENTINEL_HOME"; fi

cp -R "$example/../project" "$scratch/project"
cd "$scratch/project"
git config --global user.name Example
git config --global user.email example@example.org
git init -q -b main
git add .
git commit -qm 'Add a greeting'
echo 'API_TOKEN=made-up-secret' >.env

# Prints a command, then runs it with nobody to ask.
show() {
  local word
  printf '\n$'
  for word; do
    if [[ $word == *' '* ]]; then printf ' %s' "${word@Q}"; else printf ' %s' "$word"; fi
  done
  echo
  "$@" </dev/null
}
