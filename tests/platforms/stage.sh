#!/usr/bin/env bash
# Usage: stage.sh FOLDER PYTHON [CMAKE OPTIONS]
# Builds the extension in FOLDER/cmake, and puts the package with it in FOLDER/site.
set -euo pipefail
folder=$1 python=$2
shift 2

cmake -S . -B "$folder/cmake" --log-level=WARNING -DPython_EXECUTABLE="$python" \
  -DCMAKE_COMPILE_WARNING_AS_ERROR=ON "$@"
cmake --build "$folder/cmake" --parallel "${JOBS:-$(nproc)}"
rm -rf "$folder/site/lamina"
mkdir -p "$folder/site"
tar -C src --exclude='*.so' -c lamina | tar -C "$folder/site" -x
cmake --install "$folder/cmake" --prefix "$folder/site"
