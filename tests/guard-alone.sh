#!/bin/sh
# Guards a scratch project with only the programs that a Mac has. The argument is their folder.
set -eu
programs=$(cd "$1" && pwd) scratch=$(cd "$(mktemp -d)" && pwd -P)
trap 'rm -rf "$scratch"' EXIT
mkdir "$scratch/project"
cd "$scratch/project"
touch ../sentinel.yaml
apart() { env -i HOME="$scratch" SENTINEL_CONFIG="$scratch/sentinel.yaml" CLAUDE_PROJECT_DIR="$PWD" "$@"; }
sentinel() { apart "$programs/sentinel-guard" "$@"; }
answer() {
  printf '{"hook_event_name": "PreToolUse", "session_id": "s", "tool_use_id": "t", "cwd": "%s", "tool_name": "Read", "tool_input": {"file_path": "%s"}}' "$PWD" "$1" |
    apart "$(find "$scratch/.sentinel" -type f -name sentinel-hook)"
}

sentinel init claude-code
sentinel doctor | grep 'ok    claude-code hook'
test -z "$(answer notes.txt)"
answer .env | grep 'is forbidden'
if [ "$(uname -s)" = Darwin ]; then answer .ENV | grep 'is forbidden'; fi
sentinel --verify-audit | grep 'every signature valid'
sentinel report --agent claude-code
sentinel release --agent claude-code | grep released
sentinel disable claude-code | grep 'removed the hook'
sentinel exec -- true 2>&1 | grep 'sentinel-runtime cli'
