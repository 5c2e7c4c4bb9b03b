#!/usr/bin/env bash
# Prints a folder that holds Traefik and Docker Compose, which Debian lacks or has only in an old release. They are
# fetched the first time, which needs micromamba.
set -euo pipefail

folder=${PREHEAT_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/preheat}/proxies
mkdir -p "$(dirname "$folder")"
exec 9>"$folder.lock"
flock 9
[ -x "$folder/bin/docker-compose" ] || micromamba create --yes --quiet --prefix "$folder" --channel conda-forge traefik docker-compose >&2
echo "$folder/bin"
