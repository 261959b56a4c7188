#!/usr/bin/env bash
# Installs the servers that test/foreign runs, from conda-forge, with micromamba.
# They go into $MCP_SESSIONS_SERVERS, or .cache/servers. What is there already is kept.
set -euo pipefail
folder=${MCP_SESSIONS_SERVERS:-$(cd "$(dirname "$0")/../.." && pwd)/.cache/servers}

install() {
  local prefix=$folder/$1
  shift
  # The tests look for this file, so an install that was interrupted does not count as one.
  local done=$prefix/installed.txt
  [[ -f $done && $(<"$done") == "$*" ]] && return
  rm -rf "$prefix"
  micromamba create -y -q -p "$prefix" --override-channels -c conda-forge "$@"
  echo "$*" >"$done"
}

install python python=3.11 mcp=1.28.1 fastmcp=3.1.0 openai-agents=0.10.5 pydocket=0.18.2
install python-old python=3.12 mcp=1.9.4 'pydantic<2.12'
install go gopls=0.20.0 go-nocgo=1.25
echo "The servers are in $folder."
