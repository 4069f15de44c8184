#!/usr/bin/env bash
# Schedules a job that may run one command unasked, and tries it at once.
# shellcheck source=examples/scratch.sh
source "$(dirname "$0")/../scratch.sh"

show sentinel cron add nightly --schedule '30 2 * * *' --agent tester \
  --allow 'run_command:sh test.sh' 'Run exactly "sh test.sh" and report the result'
show sentinel cron run nightly
show sentinel cron list
show sentinel audit verify
