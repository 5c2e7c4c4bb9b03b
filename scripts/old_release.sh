#!/usr/bin/env bash
# Prints a folder that holds the source of release 0.1.0, with its programs in `built`. It builds them on first use,
# without optimisation, from this repository's history. The test of a Helm upgrade needs them.
set -euo pipefail

readonly COMMIT=4bbf07d
home=${PREHEAT_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/preheat}/release-0.1.0
if [ ! -d "$home/built" ]; then
  mkdir -p "$home"
  git -C "$(dirname "$0")/.." archive $COMMIT | tar --extract --directory "$home"
  (cd "$home" && CARGO_TARGET_DIR=$home/target CARGO_INCREMENTAL=0 CARGO_PROFILE_DEV_DEBUG=false cargo build --workspace --locked >&2)
  mkdir "$home/target/built"
  mv "$home"/target/debug/preheat{,-agent,-ml} "$home/target/built"
  mv "$home/target/built" "$home"
  rm -rf "$home/target"
fi
echo "$home"
