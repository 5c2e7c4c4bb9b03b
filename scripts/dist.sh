#!/usr/bin/env bash
# Builds two archives that run wherever they are unpacked: one with everything and libtorch, and one
# with only the gateway.
# Usage: dist.sh RELEASE_FOLDER LIBTORCH VERSION DESTINATION
set -euo pipefail
cd "$(dirname "$0")/.."

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
platform=$3-$(uname -m)-linux
whole=preheat-$platform small=preheat-gateway-$platform
[ ! -d "$2/../nvidia" ] || whole+=-cuda

scripts/stage.sh "$1" "$2" "$work/$whole"
rm "$work/$whole/ca-certificates.crt"
mkdir -p "$work/$small/bin" "$4"
cp "$work/$whole/bin/preheat" "$work/$small/bin/"
for name in "$small" "$whole"; do
  cp --parents --target-directory "$work/$name" README.md CHANGELOG.md LICENSE docs/*.* examples/*.{py,toml} examples/kubernetes/*
  cp --recursive deploy migrations "$work/$name"
  tar --create --gzip --owner 0 --group 0 --file "$4/$name.tar.gz" --directory "$work" "$name"
  echo "$4/$name.tar.gz"
done
