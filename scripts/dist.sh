#!/bin/sh
# Packs the binaries in the first folder into a release archive in the second, and prints its path.
set -eu
binaries=$(cd "$1" && pwd)
mkdir -p "$2"
output=$(cd "$2" && pwd)
cd "$(dirname "$0")/.."

name="relayer-$("$binaries/relayer" --version | cut -d' ' -f2)-$(uname -s | tr '[:upper:]' '[:lower:]')-$(uname -m)"
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
root=$work/$name

mkdir -p "$root/bin" "$root/systemd" "$root/completions" "$root/third-party-licences"
cp "$binaries/relayer" "$binaries/relayer-listener" "$binaries/relayer-consumer" "$root/bin"
cp -R README.md CHANGELOG.md CONTRIBUTING.md LICENSE-APACHE LICENSE-MIT packaging/relayer.toml docs examples "$root"
mkdir "$root/packaging"
cp packaging/alerts.yml "$root/packaging"
cp packaging/*.service "$root/systemd"
for shell in bash fish zsh; do
  "$binaries/relayer" completions "$shell" >"$root/completions/relayer.$shell"
done

# Each crate that is linked in: its licence by name, and the texts that it ships.
index=$root/third-party-licences/INDEX
cargo tree --locked --package relayer --edges normal,no-proc-macro --prefix none --format '{p} {l}' |
  sed '/^relayer/d; s/ (\*)$//' | sort -u >"$index"
while read -r crate version _; do
  folder=$crate-${version#v}
  for source in "${CARGO_HOME:-$HOME/.cargo}"/registry/src/*/"$folder"; do
    mkdir -p "$root/third-party-licences/$folder"
    find "$source" -maxdepth 1 -type f \( -iname 'licen[cs]e*' -o -iname 'copying*' -o -iname 'notice*' \) \
      -exec cp {} "$root/third-party-licences/$folder" \;
  done
done <"$index"
# The dashboard's libraries are built into the listener too.
cp listener/ui/vendor/*.LICENSE "$root/third-party-licences"

tar -czf "$output/$name.tar.gz" -C "$work" "$name"
echo "$output/$name.tar.gz"
