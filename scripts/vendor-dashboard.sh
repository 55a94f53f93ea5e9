#!/bin/sh
# Copies the dashboard's two libraries from npm into the package, so that users need no build step.
set -eu
PREACT=10.29.8 HTM=3.1.1
target="$(cd "$(dirname "$0")/.." && pwd)/picspider/gateway/static/vendor"
scratch="$(mktemp -d)"
trap 'rm -r "$scratch"' EXIT
npm install --silent --ignore-scripts --prefix "$scratch" "preact@$PREACT" "htm@$HTM"
cd "$scratch/node_modules"

# A browser finds a module by its path, and has no use for a map that is not shipped.
copy() { sed -e 's|from"preact"|from"./preact.js"|' -e '/^\/\/# sourceMappingURL/d' "$1" >"$target/$2"; }
copy preact/dist/preact.module.js preact.js
copy preact/hooks/dist/hooks.module.js hooks.js
copy htm/dist/htm.module.js htm.js
{
  echo "preact.js and hooks.js are Preact $PREACT."; echo; cat preact/LICENSE; echo
  echo "htm.js is htm $HTM."; echo; cat htm/LICENSE
} >"$target/LICENSES.txt"
