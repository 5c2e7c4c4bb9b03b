#!/usr/bin/env bash
# Prints the folder of the Kubernetes programs, Helm and grpcurl that the tests use, fetching them on first use.
set -euo pipefail

readonly VERSION=1.34
home=${PREHEAT_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/preheat}/kubernetes-$VERSION
if [ ! -e "$home/complete" ]; then
  command -v micromamba >/dev/null || { echo "The cluster tests need micromamba, to fetch Kubernetes." >&2; exit 1; }
  rm -rf "$home"
  micromamba create --yes --quiet --prefix "$home" --channel conda-forge \
    "kubernetes-server=$VERSION" "kubernetes-client=$VERSION" etcd kubernetes-helm grpcurl >&2
  touch "$home/complete"
fi
echo "$home/bin"
