#!/bin/sh
# Installs those of the named programs that are missing: with apt, Homebrew, conda-forge or pip, whichever has them.
# conda-forge and pip packages go to .tools in the checkout. A name that starts with `?` is optional.
set -u
cd "$(dirname "$0")/.." || exit
tools=$PWD/.tools
PATH=$tools/bin:$PATH
oldest_rust=$(sed -n 's/^rust-version = "1\.\(.*\)"/\1/p' Cargo.toml)

# Sets the program's package in each source. An empty one means that the source has none that will do.
packages() {
  apt=$1 brew=$1 conda=$1 pip=''
  case $1 in
    cc) apt=build-essential brew='' conda='' by_hand='a C compiler (on macOS: xcode-select --install)' ;;
    cargo) apt='' brew=rust conda=rust by_hand="Rust 1.$oldest_rust or later, from https://rustup.rs" ;;
    redis-server) brew=redis by_hand='Redis 7.0 or later, from https://redis.io/downloads' ;;
    valkey-server) apt='' brew=valkey by_hand='Valkey, from https://valkey.io/download' ;;
    redis-server-newest) apt='' brew='' conda=redis-server by_hand='Redis 8 or later, as redis-server-newest on the PATH' ;;
    mongod) apt='' brew=mongodb/brew/mongodb-community conda=mongodb by_hand='MongoDB 5.0 or later, from https://www.mongodb.com/try/download/community' ;;
    mosquitto_pub) apt=mosquitto-clients brew=mosquitto conda=mosquitto by_hand='the Mosquitto clients' ;;
    libssl) apt='libssl-dev pkg-config' brew='' conda='' by_hand='the headers of OpenSSL, and pkg-config' ;;
    node | npm) apt='nodejs npm' brew=node conda=nodejs by_hand='Node.js 18.18 or later, from https://nodejs.org' ;;
    chromium) conda='' by_hand='Chromium, as chromium on the PATH' ;;
    firefox-esr) brew='' conda='' by_hand='Firefox, as firefox-esr on the PATH' ;;
    ps) apt=procps brew='' conda=procps-ng by_hand=ps ;;
    ruff) apt='' by_hand='ruff (pip install ruff)' ;;
    openapi-python-client) apt='' brew='' conda='' pip=$1 by_hand="$1 (pipx install $1)" ;;
    qstash) apt='' brew='' conda='' pip=qstash==3.4.0 by_hand="QStash's Python SDK, in the virtual environment .tools/qstash" ;;
    luacheck) apt=lua-check conda='' by_hand='luacheck (luarocks install luacheck)' ;;
    *) by_hand=$1 ;;
  esac
}

has() { command -v "$1" >/dev/null 2>&1; }

is_usable() {
  case $1 in
    cargo) has cargo && [ "$(cargo --version | cut -d. -f2)" -ge "$oldest_rust" ] ;;
    redis-server) has redis-server && [ "$(redis-server --version | sed 's/.* v=\([0-9]*\).*/\1/')" -ge 7 ] ;;
    redis-server-newest) has "$1" && [ "$("$1" --version | sed 's/.* v=\([0-9]*\).*/\1/')" -ge 8 ] ;;
    # A Beacon client that the tests use needs it, but for on macOS.
    libssl) [ "$(uname)" = Darwin ] || { has pkg-config && pkg-config --exists openssl; } ;;
    qstash) "$tools/qstash/bin/python3" -c 'import qstash' 2>/dev/null ;;
    *) has "$1" ;;
  esac
}

with_apt() {
  [ -n "$apt" ] && has apt-get || return 1
  sudo=''
  [ "$(id -u)" = 0 ] || sudo=sudo
  $sudo apt-get update -qq
  # shellcheck disable=SC2086 # It may name several packages.
  $sudo env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends $apt >/dev/null
}

with_brew() {
  [ -n "$brew" ] && has brew && brew install "$brew"
}

# Each package gets an environment of its own, and only its programs that we call are linked.
with_conda() {
  [ -n "$conda" ] || return 1
  for manager in micromamba mamba conda; do
    has "$manager" || continue
    "$manager" create -q -y -p "$tools/$conda" --override-channels -c conda-forge "$conda" >/dev/null || return 1
    mkdir -p "$tools/bin"
    [ "$program" != cargo ] || ln -sf "$tools/$conda/bin/"cargo* "$tools/$conda/bin/"rust* "$tools/$conda/bin/"clippy* "$tools/bin/"
    ln -sf "$tools/$conda/bin/${program%-newest}" "$tools/bin/$program"
    return
  done
  return 1
}

# Each package gets a virtual environment, whose Python can import whatever the package depends on.
with_pip() {
  [ -n "$pip" ] && has python3 || return 1
  # Debian ships this part of Python separately.
  python3 -c 'import ensurepip' 2>/dev/null || { apt=python3-venv && with_apt; } || return 1
  python3 -m venv "$tools/$program" && "$tools/$program/bin/pip" install -q --disable-pip-version-check "$pip" || return 1
  mkdir -p "$tools/bin"
  # A library has no program to link.
  [ ! -e "$tools/$program/bin/$program" ] || ln -sf "$tools/$program/bin/$program" "$tools/bin/$program"
}

for name in "$@"; do
  program=${name#\?}
  is_usable "$program" && continue
  packages "$program"
  echo "Installing $program..."
  for source in with_apt with_brew with_conda with_pip; do
    "$source" && hash -r && is_usable "$program" && continue 2
  done
  echo "Could not install $program. Please install $by_hand." >&2
  [ "$name" != "$program" ] || exit 1
done
