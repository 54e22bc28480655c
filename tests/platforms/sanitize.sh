#!/usr/bin/env bash
# Usage: sanitize.sh PYTHON address|wide|thread [PYTEST ARGUMENTS]
# Runs tests on a build with GCC's sanitizers. `address` includes undefined behaviour.
# `wide` is `address` on an imitation of AVX-512 and bfloat16, for processors that lack them.
set -euo pipefail
cd "$(dirname "$0")/../.."
python=$(realpath --no-symlinks "$1") kind=$2
shift 2
folder=$PWD/build/$kind

if [[ $kind != thread ]]; then
  options=(-DLAMINA_SANITIZE=address,undefined)
  [[ $kind == wide ]] && options+=(-DLAMINA_WIDE=ON -DLAMINA_ISAS=portable)
  # The sanitizer must find C++'s `throw` at start-up, and Python does not link it.
  preload="$(g++ -print-file-name=libasan.so) $(g++ -print-file-name=libstdc++.so)"
else
  # Threads divide the work by the same code for every instruction set.
  options=(-DLAMINA_SANITIZE=thread -DLAMINA_ISAS=portable)
  preload=$(g++ -print-file-name=libtsan.so)
fi
tests/platforms/stage.sh "$folder" "$python" "${options[@]}" \
  -DCMAKE_CXX_COMPILER=g++ -DCMAKE_BUILD_TYPE=None -DCMAKE_CXX_FLAGS="-O1 -g1"

# An environment with PYTHON's packages but not its editable install, which would come first.
"$python" -m venv --without-pip "$folder/env"
site() { "$1" -c 'import sysconfig; print(sysconfig.get_path("platlib"))'; }
printf '%s\n' "$folder/site" "$(site "$python")" >"$(site "$folder/env/bin/python")/staged.pth"
unset PYTHONPATH

# Python keeps memory until it exits, and some tests ask for too much on purpose.
export ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1
export UBSAN_OPTIONS=print_stacktrace=1
export TSAN_OPTIONS=halt_on_error=1:die_after_fork=0:allocator_may_return_null=1
# BLAS is not instrumented, so its threads would seem to race.
export OPENBLAS_NUM_THREADS=1
# The sanitizers of GCC 12 need fixed addresses. Reports go to descriptor 2, so it is not captured.
setarch --addr-no-randomize env LD_PRELOAD="$preload" \
  "$folder/env/bin/python" -m pytest --capture=sys "$@"
