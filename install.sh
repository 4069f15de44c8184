#!/bin/sh
# Installs the programs in bin/ beside this script, or builds them if this is a checkout.
#   ./install.sh                        for you alone, under ~/.local
#   sudo ./install.sh [SETUP FLAGS]     under /opt/sentinel, and makes this machine a host
#   --programs-only   sets no host up      --dry-run   changes nothing      --uninstall   keeps the data
set -eu
umask 022
here=$(cd "$(dirname "$0")" && pwd)
if [ "$(id -u)" = 0 ] && [ -z "${SENTINEL_PREFIX:-}" ]; then
  base=/usr/local prefix=/opt/sentinel is_host=yes
else
  base=${SENTINEL_PREFIX:-$HOME/.local}
  prefix=$base/share/sentinel is_host=
fi
link=$base/bin/sentinel

user='' verb=init dry='' is_removal=''
for word; do
  shift
  case $word in
    --programs-only) is_host= && continue ;;
    --uninstall) is_removal=yes && continue ;;
    --dry-run) dry=--dry-run ;;
    --leash | --leash=*) user=given ;;
    --provider* | --model* | --endpoint* | --yes | -y) verb=setup ;;
    -h | --help) sed -n '2,5s/^# //p' "$0" && exit ;;
  esac
  set -- "$@" "$word"
done
if [ $# -gt 0 ] && { [ -z "$is_host" ] || [ -n "$is_removal" ]; } && [ "$*" != --dry-run ]; then
  echo "error: \`$*\` means nothing here" >&2
  echo " help: setup's flags are for root's install of a host; \`--help\` lists the others" >&2
  exit 2
fi
step() { if [ -n "$dry" ]; then echo "run     $*"; else "$@"; fi; }

if [ -n "$is_removal" ]; then
  if [ -n "$is_host" ] && [ -e /etc/systemd/system/sentinel.target ]; then "$link" uninstall $dry; fi
  step rm -rf "$link" "$prefix/current" "$prefix/versions" "$base"/share/man/man1/sentinel*.1.gz \
    "$base"/share/*/*completions*/sentinel "$base"/share/*/*completions*/sentinel.fish "$base"/share/*/*completions/_sentinel
  exit
fi

programs=$here/bin
if [ ! -d "$programs" ]; then
  programs=${CARGO_TARGET_DIR:-$here/target}/release
  # A build runs other people's code, so root never starts one.
  [ "$(id -u)" = 0 ] || step cargo build --release --locked --manifest-path "$here/Cargo.toml"
  if [ ! -x "$programs/sentinel" ]; then
    echo "error: there are no programs to install" >&2
    echo " help: run \`cargo build --release\` as yourself first" >&2
    exit 1
  fi
fi

if [ -n "$is_host" ] && [ -z "$user" ]; then
  user=$(sed -n 's/^leashed_user: *"\{0,1\}\([[:alnum:]_-]*\).*/\1/p' /etc/sentinel/sentinel.yaml 2>/dev/null) || true
  if [ -z "$user" ] && [ -t 0 ]; then
    printf 'Name of the head agent and its new Linux user [naomi]: '
    read -r user
  fi
  set -- --leash "${user:-naomi}" "$@"
fi
# A mistake in the flags must show before the programs change.
[ -z "$is_host" ] || [ -n "$dry" ] || "$programs/sentinel" "$verb" "$@" --dry-run >/dev/null

version=versions/$(cksum "$programs"/sentinel "$programs"/sentinel-*[!d] | cut -d' ' -f1,2 | sha256sum | cut -c-16)
if [ ! -d "$prefix/$version" ]; then
  step mkdir -p "$prefix/$version.new/bin"
  step cp "$programs"/sentinel "$programs"/sentinel-*[!d] "$prefix/$version.new/bin/"
  step mv "$prefix/$version.new" "$prefix/$version"
fi
step mkdir -p "$base/bin" "$base/share"
step ln -sfn "$version" "$prefix/current.next"
step mv -T "$prefix/current.next" "$prefix/current"
step ln -sfn "$prefix/current/bin/sentinel" "$link"
[ ! -d "$here/share" ] || step cp -R "$here/share/man" "$here/share/bash-completion" "$here/share/fish" "$here/share/zsh" "$base/share/"
if [ -z "$is_host" ]; then
  [ -n "$dry" ] || echo "installed $link; \`sentinel web\` opens the console"
  exit
fi

[ -z "$dry" ] || link=$programs/sentinel
exec "$link" "$verb" "$@"
