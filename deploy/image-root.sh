#!/usr/bin/env bash
# Lays out the image's whole filesystem: the binary, the libraries that it loads, and /tmp.
set -euo pipefail
binary=${1:?usage: image-root.sh BINARY FOLDER}
root=${2:?usage: image-root.sh BINARY FOLDER}

umask 022
install -D "$binary" "$root/headroom"
# The command in Koordinator's chart.
ln -sf headroom "$root/koord-manager"
ldd "$binary" | grep -o '/[^ ]*' | while read -r library; do
  install -D "$library" "$root$library"
done
install -D -m 644 "$(dirname "$0")/../LICENSE" "$root/LICENSE"
# That chart mounts no volume, and the certificate directory is under /tmp.
install -d -m 1777 "$root/tmp"
