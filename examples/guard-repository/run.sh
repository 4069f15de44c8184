#!/usr/bin/env bash
# Guards a repository, and sends the hook three calls as Claude Code would.
# shellcheck source=examples/scratch.sh
source "$(dirname "$0")/../scratch.sh"

cp "$example/policy.yaml" .sentinel.yaml
show sentinel init claude-code
show sentinel policy check

for command in 'sh test.sh' 'cat customers/list.csv' 'git push --force origin main'; do
  printf '\nClaude Code wants to run: %s\n' "$command"
  printf '{"hook_event_name": "PreToolUse", "session_id": "example", "cwd": "%s", "tool_name": "Bash", "tool_input": {"command": "%s"}}' "$PWD" "$command" |
    CLAUDE_PROJECT_DIR=$PWD "$SENTINEL_HOME/hooks/claude-code/sentinel-hook"
done

show sentinel audit log
show sentinel audit verify
