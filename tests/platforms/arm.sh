#!/usr/bin/env bash
# Usage: arm.sh PYTHON [PYTEST ARGUMENTS]
# Cross-compiles for 64-bit Arm and runs tests under qemu. It needs Debian 12 or later with
# g++-aarch64-linux-gnu and qemu-user, but not root: all that it fetches stays in build/arm.
set -euo pipefail
cd "$(dirname "$0")/../.."
python=$(realpath --no-symlinks "$1")
shift
folder=$PWD/build/arm
root=$folder/root
hash aarch64-linux-gnu-g++ qemu-aarch64

if [[ ! -e $folder/python.stamp ]]; then
  mkdir -p "$folder"/apt/{lists,archives}/partial "$root"
  touch "$folder/apt/status"
  apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o Debug::NoLocking=1
    -o Dir::State="$folder/apt" -o Dir::State::status="$folder/apt/status"
    -o Dir::Cache="$folder/apt" -o APT::Sandbox::User="$(id -un)")
  "${apt[@]}" update
  "${apt[@]}" install --download-only --no-install-recommends python3 libpython3-dev libstdc++6
  for package in "$folder"/apt/archives/*.deb; do dpkg-deb --extract "$package" "$root"; done
  [[ -e $root/lib ]] || ln -s usr/lib "$root/lib"
  touch "$folder/python.stamp"
fi

# With -0 this script is sys.executable, so tests can start more Arm processes.
cat >"$folder/python" <<END
#!/bin/sh
export PYTHONHOME="$root/usr" PYTHONPATH="$folder/site:\$PYTHONPATH"
exec qemu-aarch64 -cpu neoverse-n1 -L "$root" -0 "\$0" "$root/usr/bin/python3" "\$@"
END
chmod +x "$folder/python"
unset PYTHONPATH
version=$("$folder/python" -c 'import sysconfig; print(sysconfig.get_python_version())')

if [[ pyproject.toml -nt $folder/wheels.stamp ]]; then
  "$python" -m uv pip install --quiet --python "$python" --target "$folder/site" \
    --python-platform aarch64-manylinux_2_28 --python-version "$version" --only-binary :all: \
    --requirements pyproject.toml nanobind pytest pytest-xdist
  touch "$folder/wheels.stamp"
fi

tests/platforms/stage.sh "$folder" "$folder/python" \
  -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 \
  -DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++ -DCMAKE_CXX_FLAGS="-idirafter $root/usr/include" \
  -DCMAKE_CROSSCOMPILING_EMULATOR=env -DPython_INCLUDE_DIR="$root/usr/include/python$version"
# qemu 7.2 fails an assertion of its own when the child of a fork starts a thread.
OPENBLAS_NUM_THREADS=1 "$folder/python" -m pytest "$@" \
  --deselect tests/backends/native/test_processor.py::test_the_pool_survives_a_fork
