# shellcheck shell=bash
# Sourced by the other scripts: finds or installs what they need. Tools go under target/tools.

set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
tools=$PWD/target/tools
export PATH=$PATH:$HOME/.cargo/bin:/usr/sbin:/sbin

# need COMMAND:PACKAGE...  installs, from Debian or Ubuntu, the packages whose commands are missing.
need() {
  local pair missing=() as_root=()
  for pair in "$@"; do
    command -v "${pair%%:*}" >/dev/null || [ -e "${pair%%:*}" ] || missing+=("${pair#*:}")
  done
  [ ${#missing[@]} -gt 0 ] || return 0
  if ! command -v apt-get >/dev/null; then
    echo "error: these are missing: ${missing[*]}" >&2
    echo " help: install them with your package manager, then run this again" >&2
    exit 1
  fi
  [ "$(id -u)" = 0 ] || as_root=(sudo)
  echo "installing ${missing[*]}" >&2
  "${as_root[@]}" apt-get update -qq
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y "${missing[@]}" >/dev/null
}

need_rust() {
  need cc:build-essential curl:curl
  command -v cargo >/dev/null && return
  echo "installing Rust with rustup" >&2
  curl --proto '=https' -fsS https://sh.rustup.rs | sh -s -- -y --no-modify-path
}

# need_python PACKAGE==VERSION...  installs into a virtual environment of the project's own.
need_python() {
  need /usr/bin/python3:python3
  python3 -c 'import ensurepip' 2>/dev/null || need /nonexistent:python3-venv
  [ -x "$tools/python/bin/pip" ] || python3 -m venv "$tools/python"
  "$tools/python/bin/pip" install --quiet --disable-pip-version-check "$@"
}

# Installs the real Claude Code and Codex, and names their native binaries.
need_clients() {
  local claude=2.1.358 codex=0.177.4
  local prefix=$tools/clients-$claude-$codex
  if [ ! -e "$prefix/installed" ]; then
    need npm:npm
    npm install --silent --ignore-scripts --prefix "$prefix" \
      "@anthropic-ai/claude-code@$claude" "@openai/codex@$codex"
    touch "$prefix/installed"
  fi
  PEER_CLAUDE=$(find "$prefix" -type f -name claude -size +1M -not -path '*-musl/*' -print -quit)
  PEER_CODEX=$(find "$prefix" -type f -name codex -size +1M -print -quit)
  export PEER_CLAUDE PEER_CODEX
}

# Installs the providers' official SDKs, and names their folder and a Node that can run them.
need_sdks() {
  local sdks=(@anthropic-ai/sdk@1.25.0 @google/genai@2.32.0 ollama@0.6.4 openai@6.49.0)
  need npm:npm
  PEER_SDKS=$tools/sdks
  PEER_NODE=$(command -v node)
  if [ "$(cat "$PEER_SDKS/installed" 2>/dev/null)" != "${sdks[*]}" ]; then
    npm install --silent --ignore-scripts --prefix "$PEER_SDKS" "${sdks[@]}"
    echo "${sdks[*]}" >"$PEER_SDKS/installed"
  fi
  export PEER_SDKS PEER_NODE
}

# Installs the official MCP servers and conformance suite, and names their folder and a Node 24.
need_mcp() {
  local node packages
  node=node-linux-$(uname -m | sed 's/x86_64/x64/; s/aarch64/arm64/')
  packages=(@modelcontextprotocol/{conformance@0.1.16,server-{everything,filesystem}@2026.8.31} "$node@24.24.0")
  need npm:npm
  export PEER_MCP=$tools/mcp PEER_MCP_NODE=$tools/mcp/node_modules/$node/bin/node
  if [ "$(cat "$PEER_MCP/installed" 2>/dev/null)" != "${packages[*]}" ]; then
    npm install --silent --ignore-scripts --prefix "$PEER_MCP" "${packages[@]}"
    echo "${packages[*]}" >"$PEER_MCP/installed"
  fi
}

# Installs Chromium, what drives it, and the checkers of the console's scripts, and names their folder.
need_browser() {
  local packages=(@types/node@20 axe-core@4.14.1 oxlint@1.100.0 playwright-core@1.66.1 prettier@3 typescript@7.1.2)
  need chromium:chromium npm:npm
  PEER_BROWSER=$tools/browser PEER_CHROMIUM=$(command -v chromium)
  if [ "$(cat "$PEER_BROWSER/installed" 2>/dev/null)" != "${packages[*]}" ]; then
    npm install --silent --ignore-scripts --prefix "$PEER_BROWSER" "${packages[@]}"
    echo "${packages[*]}" >"$PEER_BROWSER/installed"
  fi
  export PEER_BROWSER PEER_CHROMIUM
}

# Installs LiteLLM apart from the other Python tools, and names its program.
need_litellm() {
  export PEER_LITELLM=${PEER_LITELLM:-$tools/litellm/bin/litellm}
  [ ! -x "$PEER_LITELLM" ] || return 0
  need_python pip
  python3 -m venv "$tools/litellm"
  "$tools/litellm/bin/pip" install --quiet --disable-pip-version-check 'litellm[proxy]==1.108.22'
}

# Installs PostgreSQL, MongoDB and its Python driver, and names their folders of programs. The tests start their own servers.
need_databases() {
  local mongodb=8.0.23 found=(/usr/lib/postgresql/*/bin/initdb)
  if [ -z "${PEER_POSTGRES:-}" ]; then
    need "${found[-1]}:postgresql"
    found=(/usr/lib/postgresql/*/bin)
  fi
  export PEER_POSTGRES=${PEER_POSTGRES:-${found[-1]}}
  need_python pymongo==4.20.3
  export PEER_PYTHON=$tools/python/bin PEER_MONGODB=${PEER_MONGODB:-$tools/mongodb-$mongodb/bin}
  [ -x "$PEER_MONGODB/mongod" ] || from_conda "$tools/mongodb-$mongodb" "mongodb=$mongodb"
}

# Installs a Rust that has the standard library for macOS, and the linter of GitHub's workflows.
need_darwin() {
  local rust=1.96.0
  [ -x "$tools/darwin/bin/actionlint" ] ||
    from_conda "$tools/darwin" actionlint "rust=$rust" "rust-std-aarch64-apple-darwin=$rust"
}

# from_conda PREFIX PACKAGE...
from_conda() {
  if ! command -v micromamba >/dev/null; then
    echo "error: the tests need ${*:2}, which micromamba installs from conda-forge" >&2
    echo " help: get micromamba (https://mamba.readthedocs.io). For MongoDB, PEER_MONGODB may instead name a folder that holds mongod" >&2
    exit 1
  fi
  micromamba create --quiet --yes --channel conda-forge --prefix "$@"
}
