#!/bin/sh
# Runs `relayer up` with the given flags, beside a `relayer echo` that ends with it.
relayer="${CARGO_TARGET_DIR:-target}/release/relayer"

"$relayer" echo &
echo_pid=$!
"$relayer" up "$@" &
up_pid=$!

trap 'kill "$up_pid" 2>/dev/null; wait "$up_pid"; exit' INT TERM HUP
trap 'kill "$echo_pid" 2>/dev/null' EXIT
wait "$up_pid"
