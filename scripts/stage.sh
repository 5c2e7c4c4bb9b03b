#!/usr/bin/env bash
# Copies the programs, libtorch and the CA certificates into one folder, for building the images.
# Usage: stage.sh RELEASE_FOLDER LIBTORCH DESTINATION
set -euo pipefail

mkdir -p "$3/bin" "$3/libtorch/torch"
install --strip "$1"/preheat{,-agent,-ml} "$3/bin/"
cp --archive "$2/lib" "$3/libtorch/torch/"
# The CUDA build finds NVIDIA's libraries by a relative path.
if [ -d "$2/../nvidia" ]; then cp --archive "$2/../nvidia" "$3/libtorch/"; fi
cp /etc/ssl/certs/ca-certificates.crt "$3/"
