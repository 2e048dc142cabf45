#!/bin/bash
# Checks each Lua file of the store, joined with only what it declares that it includes. A script gets the protocol too,
# as in shared/build.rs. An include gets only the protocol's own includes, and so cannot use a request or an argument.
set -eu
cd shared/src/store
joined=$(mktemp -d)
trap 'rm -r "$joined"' EXIT
protocol=redis/include/protocol.lua

includes_of() { sed -n 's/^-- @include //p' "$1"; }

include() {
  local name
  [[ $included == *" $1 "* ]] && return
  included+=" $1 "
  for name in $(includes_of "$1"); do include "$name"; done
  cat "$1"
  # From here on, using Redis's arguments is an error.
  [[ $1 != "$last_reader" ]] || echo '-- luacheck: not globals ARGV KEYS'
}

for file in */*.lua */include/*.lua; do
  included='' last_reader=$protocol start=$protocol
  if [[ $file == */include/* && $file != "$protocol" ]]; then last_reader=redis/include/keys.lua start=$(includes_of $protocol); fi
  for name in $start "$file"; do include "$name"; done >"$joined/${file//\//-}"
done

# 211, 231 and 241: no script uses all that its includes define.
luacheck --quiet --no-color --max-line-length 140 --std lua51 --read-globals redis struct cmsgpack KEYS --globals ARGV \
  --ignore 211 231 241 -- "$joined"

# The build leaves out what a script never mentions. That must leave nothing undefined.
cd ../..
rustc --edition 2024 build.rs -o "$joined/build"
OUT_DIR=$joined/built "$joined/build" >/dev/null
luacheck --quiet --no-color --std lua51 --read-globals redis struct cmsgpack KEYS --globals ARGV --only 0 1 -- "$joined/built"
