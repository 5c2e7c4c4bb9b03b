#!/usr/bin/env bash
# Installs Preheat in a new folder and hides the checkout and the build. Then it checks that the installed programs can
# replay a trace and pre-warm a function.
# Usage, as root: try_install.sh ARCHIVE, or try_install.sh --git for the README's `cargo install` of the last commit.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cp "$checkout"/examples/{demo,hello}.py "$work"
hidden=("$checkout" "${CARGO_TARGET_DIR:-$checkout}")

if [ "$1" = --git ]; then
  export CARGO_INSTALL_ROOT=$work/installed
  cargo install --locked --git "file://$checkout" preheat
  LIBTORCH=$("$work/installed/bin/preheat" libtorch) cargo install --locked --git "file://$checkout" preheat preheat-ml
else
  mkdir "$work/installed"
  tar --extract --file "$1" --strip-components 1 --directory "$work/installed"
  hidden+=("${LIBTORCH:-$("$checkout/scripts/libtorch.sh")}")
fi

cd "$work"
for minute in $(seq 0 10 600); do echo "$((1700000000 + 60 * minute)),timer"; done | sed '1i timestamp,function' >calls.csv
# shellcheck disable=SC2016
env -u LIBTORCH -u LD_LIBRARY_PATH unshare --mount bash -euo pipefail -c '
  for folder; do [ ! -d "$folder" ] || mount -t tmpfs none "$folder"; done
  installed/bin/preheat replay calls.csv | grep "| hprl-cas "
  python3 demo.py installed/bin/preheat' - "${hidden[@]}"
