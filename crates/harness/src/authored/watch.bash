# shellcheck shell=bash
# Notes each program that a bash tool starts and that fails, in a pipeline or before `|| true` too.

# Runs before each command, with the statuses of the pipeline that has just ended.
_sentinel_watch() {
  local statuses=" $1 " next=$2 last=${_sentinel_last-} status
  for status in $statuses; do
    # For builtins and for programs that search or compare, status 1 is an answer.
    # Status 141 is that of a program whose reader had seen enough.
    case $status in 0 | 141) continue ;; esac
    [[ $status = 1 && $last =~ ^(\[|\(\(|(cmp|command|diff|false|grep|let|pgrep|read|return|rg|test|type)( |$)) ]] && continue
    [[ $last =~ ^[A-Za-z_0-9]+=.*(grep|rg|diff)\  && $status = 1 ]] && continue
    if [[ $last && $statuses != "${_sentinel_noted-}" ]]; then
      [[ $statuses = " $status " ]] || last="... | $last"
      printf '%.150s (exit status %s)\n' "${last//$'\n'/ }" "$status" >>"$SENTINEL_FAILED"
    fi
    break
  done
  # Within a pipeline the statuses are still those of the one before.
  _sentinel_noted=$statuses _sentinel_last=$next
  if [[ ${_sentinel_shell-} != "$BASHPID" ]]; then
    _sentinel_shell=$BASHPID
    trap : EXIT
  fi
  return 0
}
set -o functrace
trap '_sentinel_watch "${PIPESTATUS[*]}" "$BASH_COMMAND" "$_"' DEBUG
