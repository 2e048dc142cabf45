#!/usr/bin/env bash
# Copies the dashboard's libraries from node_modules into a folder, by default listener/ui/vendor. The copies are
# committed, so that building Relayer needs no Node.js. package.json has their versions.
set -euo pipefail
cd "$(dirname "$0")/.."
folder=${1:-listener/ui/vendor}
mkdir -p "$folder"

# copy <name> <package to take types from> <file>
copy() {
  sed -e 's|from"preact"|from"./preact.js"|' -e '/^\/\/# sourceMappingURL/d' "node_modules/$3" >"$folder/$1.js"
  echo "export * from \"$2\";" >"$folder/$1.d.ts"
}
copy preact preact preact/dist/preact.module.js
copy hooks preact/hooks preact/hooks/dist/hooks.module.js
copy htm htm htm/dist/htm.module.js
echo 'declare const htm: typeof import("htm").default;
export default htm;' >"$folder/htm.d.ts"
cp node_modules/preact/LICENSE "$folder/preact.LICENSE"
cp node_modules/htm/LICENSE "$folder/htm.LICENSE"
