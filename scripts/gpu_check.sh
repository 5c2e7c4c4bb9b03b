#!/usr/bin/env bash
# Checks that Preheat's networks give the same answers on the CPU and on a GPU, and times both. It is the `check` of the
# archive that `make gpu-pack` builds, and it borrows libtorch from PyTorch 2.11 for CUDA.
# Usage: check [--without-gpu] [--functions N]. PYTHON names the Python that has PyTorch.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)

fail() { echo "check: $*" >&2 && exit 1; }

device=cuda flags=() functions=1000000
while (($#)); do
  case $1 in
    --without-gpu) device=cpu flags=("$1") ;;
    --functions) functions=${2:?check: --functions needs a number} && shift ;;
    *) fail "expected --without-gpu or --functions N, found '$1'" ;;
  esac
  shift
done

python=${PYTHON:-python3}
found=$("$python" -W ignore -c 'import torch; print(torch.__version__, torch.__path__[0])') ||
  fail "$python cannot import torch. Run \`pip install torch==2.11.0\`, or set PYTHON."
read -r version torch <<<"$found"
[[ $version == 2.11.* ]] || fail "$python has PyTorch $version, but this needs 2.11."
[ -e "$torch/lib/libtorch_cuda.so" ] || fail "PyTorch $version is not a build for CUDA."

# Nothing refers to the CUDA half of libtorch, which registers itself when it is loaded.
ml() { LD_LIBRARY_PATH=$torch/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH} LD_PRELOAD=$torch/lib/libtorch_cuda.so "$here/preheat-ml" "$@"; }

[ $device = cpu ] || ml gpu || fail "pass --without-gpu to try everything else on the CPU."
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
TIMEFORMAT='That took %1R s.'

echo "== Forecasts and training, on made-up functions"
ml devices --functions "$functions" "${flags[@]}"
echo "== Training with --device $device"
time ml train "$here/calls.csv" --steps 200 --device $device --out "$work/weights.safetensors"
for choice in $(printf '%s\n' cpu $device auto | uniq); do
  echo "== A replay with those weights and --device $choice"
  time ml replay "$here/calls.csv" --policy hprl-cas --device "$choice" --weights "$work/weights.safetensors"
done
echo "Every check has passed with --device $device."
