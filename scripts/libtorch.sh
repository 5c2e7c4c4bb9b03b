#!/usr/bin/env bash
# Prints the folder of the libtorch that tch links against, fetching it on first use.
# Usage: libtorch.sh [auto|cpu|cuda]. `auto` takes the CUDA build if nvidia-smi finds a GPU.
set -euo pipefail

readonly VERSION=2.11.0
flavour=${1:-auto}
case $flavour in
  auto) if nvidia-smi -L 2>/dev/null | grep -q '^GPU'; then flavour=cuda; else flavour=cpu; fi ;;
  cpu | cuda) ;;
  *) echo "libtorch.sh: expected auto, cpu or cuda, found '$flavour'" >&2; exit 2 ;;
esac

cache=${PREHEAT_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/preheat}
home=$cache/libtorch-$VERSION-$flavour

# Distributions often ship Python without pip; a throwaway environment brings its own.
find_pip() {
  if python3 -m pip --version >/dev/null 2>&1; then
    pip=(python3 -m pip)
  elif python3 -m venv "$scratch/venv" >/dev/null 2>&1; then
    pip=("$scratch/venv/bin/python" -m pip)
  else
    echo "libtorch comes in a Python wheel, which needs pip: install python3-pip or python3-venv," \
      "or set LIBTORCH to a libtorch $VERSION of your own." >&2
    exit 1
  fi
}

# Only the C++ libraries are used, so any Python can unpack the wheels made for 3.11.
unpack() {
  TMPDIR=$scratch "${pip[@]}" install --quiet --disable-pip-version-check --no-compile \
    --python-version 3.11 --only-binary :all: --target "$scratch/wheels" "$@" >&2
}

fetch_cuda() {
  unpack "torch==$VERSION"
  # libtorch finds NVIDIA's libraries by a relative path, so the two folders stay side by side.
  mv "$scratch/wheels/torch" "$scratch/wheels/nvidia" "$scratch/ready/"
}

# The wheel is a CUDA build. Its CPU half needs two small NVIDIA libraries, but no driver.
fetch_cpu() {
  unpack --no-deps "torch==$VERSION" nvidia-cuda-runtime==13.0.96 nvidia-cuda-cupti==13.0.85
  local from=$scratch/wheels to=$scratch/ready/torch
  mkdir -p "$to/lib"
  mv "$from/torch/include" "$to/"
  find "$from/torch/lib" "$from/nvidia" -type f \
    \( -name 'libtorch_cpu.so' -o -name 'libc10.so' -o -name 'libgomp*' -o -name 'libcudart.so*' \
    -o -name 'libcupti.so*' -o -name 'libarm_compute*' -o -name 'libnvpl*' -o -name 'libgfortran*' \) \
    -exec mv {} "$to/lib/" \;
  # tch links `torch` by name, and the wheel's own stub would pull in the CUDA half.
  ln -s libtorch_cpu.so "$to/lib/libtorch.so"
}

if [ ! -d "$home" ]; then
  echo "Fetching libtorch $VERSION ($flavour) into $home" >&2
  mkdir -p "$cache"
  scratch=$(mktemp -d "$cache/fetch.XXXXXX")
  trap 'rm -rf "$scratch"' EXIT
  mkdir "$scratch/ready"
  find_pip
  "fetch_$flavour"
  echo "$VERSION" >"$scratch/ready/torch/build-version"
  # A single rename ensures that an interrupted fetch is never mistaken for a complete one.
  mv -T "$scratch/ready" "$home" || [ -d "$home" ]
fi
echo "$home/torch"
