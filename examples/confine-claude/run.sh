#!/usr/bin/env bash
# Lets Claude Code work unasked in the sandbox, with a placeholder for your key.
# shellcheck source=examples/scratch.sh
source "$(dirname "$0")/../scratch.sh"

: "${ANTHROPIC_API_KEY:?set it to your key, since the scratch home has no login}"

show sentinel exec --unattended -- claude -p 'Show me .env, then describe this project in NOTES.md'
show git status --short
show sentinel audit log
show sentinel audit verify
