#!/usr/bin/env bash
# Prints a folder that holds llama.cpp in bin/, a small model as model.gguf, and in python/ a Python with OpenAI's client.
# They are fetched the first time, which needs micromamba.
set -euo pipefail
cd "$(dirname "$0")/.."

folder=${PREHEAT_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/preheat}/llama
{
  [ -x "$folder/bin/llama-server" ] || micromamba create --yes --quiet --prefix "$folder" --channel conda-forge 'llama.cpp=*=cpu*'
  [ -x "$folder/python/bin/pip" ] || python3 -m venv "$folder/python"
  "$folder/python/bin/pip" install --quiet --requirement .ci/model-clients.txt
  [ -f "$folder/model.gguf" ] || HF_HOME=$folder/hub "$folder/python/bin/python" tests/programs/models/to_gguf.py "$folder/model.gguf"
} >&2
echo "$folder"
