#!/usr/bin/env bash
# Builds the release archive for this machine's platform, and prints its path.
set -euo pipefail

usage() {
  echo "usage: release.sh [--binary FILE] [--out FOLDER]" >&2
  exit 2
}

project=$(cd "$(dirname "$0")/.." && pwd)
binary='' out=''
while (($# > 0)); do
  (($# > 1)) || usage
  case $1 in
    --binary) binary=$2 ;;
    --out) out=$2 ;;
    *) usage ;;
  esac
  shift 2
done

target=${CARGO_TARGET_DIR:-$project/target}
if [[ -z $binary ]]; then
  cargo build --locked --release --package headroom --manifest-path "$project/Cargo.toml" --target-dir "$target"
  binary=$target/release/headroom
fi

stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
install "$binary" "$stage/binary"
version=$("$stage/binary" --version)
name=headroom-${version##* }-$(uname -s | tr '[:upper:]' '[:lower:]')-$(uname -m)

mkdir -p "$stage/$name/deploy" "${out:=$target/dist}"
mv "$stage/binary" "$stage/$name/headroom"
ln -s headroom "$stage/$name/kubectl-headroom"
find "$project" -maxdepth 1 -name '*.md' -exec cp {} "$stage/$name" \;
cp -R "$project"/{LICENSE,docs} "$stage/$name"
cp -R "$project"/deploy/{chart,monitoring,koordinator-values.yaml} "$stage/$name/deploy"

tar -czf "$out/$name.tar.gz" -C "$stage" "$name"
(cd "$out" && sha256sum "$name.tar.gz" >"$name.tar.gz.sha256")
echo "$out/$name.tar.gz"
