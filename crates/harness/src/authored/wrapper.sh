# shellcheck shell=sh
# Runs a tool. After its output come its standard error and its failed commands, each after a marker.
marker=$1 folder=$2 packages=$3
shift 3
notes=$(mktemp -d) && : >"$notes/failed" || exit 126

# The agent can write to the home directory, so Python must load nothing from there.
SENTINEL_TOOL_DIR=$folder/tool SENTINEL_FAILED=$notes/failed \
  PYTHONPATH=$folder/watch${packages:+:$packages} PYTHONNOUSERSITE=1 \
  BASH_ENV=$folder/watch/watch.bash NODE_OPTIONS="--require \"$folder/watch/watch.cjs\"" \
  "$@" 2>"$notes/errors"
status=$?

printf %s "$marker"
tail -c 4096 "$notes/errors"
printf %s "$marker"
head -c 4096 "$notes/failed"
rm -rf "$notes"
exit $status
