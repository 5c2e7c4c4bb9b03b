#!/usr/bin/env bash
# Packs preheat-ml, a made-up log of calls and gpu_check.sh, for a machine that has PyTorch but no Rust.
# Usage: gpu_pack.sh RELEASE_FOLDER VERSION DESTINATION
set -euo pipefail
cd "$(dirname "$0")/.."

readonly MAX_BYTES=60000000
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
name=preheat-gpu-check-$2-$(uname -m)-linux
mkdir -p "$work/$name" "$3"
install --strip "$1/preheat-ml" "$work/$name/"
install scripts/gpu_check.sh "$work/$name/check"
cp LICENSE "$work/$name/"
# For two hours, each of 3,000 functions is called on a timer with a period of 1 to 15 minutes.
awk 'BEGIN {
  print "timestamp,function"
  for (minute = 0; minute < 120; minute++)
    for (f = 0; f < 3000; f++)
      if ((minute + f) % (1 + f % 15) == 0) print 1700000040 + 60 * minute + int(f / 50) ",timer-" f
}' >"$work/$name/calls.csv"

bytes=$(du --bytes --summarize "$work/$name" | cut --fields 1)
((bytes < MAX_BYTES)) || { echo "The pack has $bytes bytes, but the limit is $MAX_BYTES." >&2; exit 1; }
tar --create --gzip --owner 0 --group 0 --file "$3/$name.tar.gz" --directory "$work" "$name"
echo "$3/$name.tar.gz"
