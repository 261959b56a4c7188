#!/usr/bin/env bash
# Installs the package in an empty project, from `npm pack` or from a local git URL, and uses it there.
#     bash test/package/install.sh pack|git
set -euo pipefail
root=$(cd "$(dirname "$0")/../.." && pwd)
project=$(mktemp -d)
trap 'rm -rf "$project"' EXIT
cd "$project"

case "${1:-}" in
  pack) source=./$(npm pack "$root" --silent | tail -n 1) ;;
  git) source=git+file://$root ;;
  *) echo "Give pack or git." >&2 && exit 2 ;;
esac

echo '{ "private": true, "type": "module" }' >package.json
npm install --no-audit --no-fund --loglevel=error "$source" @types/node@22
cp "$root/test/package/consumer.ts" .
"$root/node_modules/.bin/tsc" --strict --skipLibCheck --module nodenext --target es2023 --types node consumer.ts
node consumer.js

# The command runs, and the line that it gives for a missing driver cures that, from another folder too.
command=$project/node_modules/.bin/mcp-sessions
store=(proxy http://127.0.0.1:1/mcp --store "sqlite:$project/sessions.db")
"$command" --version
mkdir elsewhere && cd elsewhere && echo '{}' >package.json
if refusal=$("$command" "${store[@]}" 2>&1 </dev/null); then echo "A driver was found." >&2 && exit 1; fi
bash -c "${refusal#*Run: } --no-audit --no-fund --loglevel=error"
"$command" "${store[@]}" </dev/null
