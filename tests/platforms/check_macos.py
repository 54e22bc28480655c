"""Every C++ file is checked against macOS's headers, by Zig's Clang. `make macos` runs this.

Nothing is linked or run. It finds what differs from Linux: `int64_t` is `long long` there, the
library is libc++, and Clang checks assembly that is never used.
"""

import subprocess
import sys
import sysconfig
from pathlib import Path

import nanobind
import numpy as np
import pytest

NATIVE = Path(__file__).parents[2] / "native"
AVX2 = ["-mavx2", "-mfma", "-mprfchw"]
# Each processor's instruction sets, with their flags in CMakeLists.txt.
INSTRUCTION_SETS = {
    "aarch64": {"neon": []},
    "x86_64": {
        "portable": [],
        "avx2": AVX2,
        "avx512": [*AVX2, "-mavx512f", "-mavx512dq", "-mavx512bw", "-mavx512vl"],
    },
}
HEADERS = [sysconfig.get_path("include"), nanobind.include_dir(), np.get_include()]


def compilations():
    for processor, sets in INSTRUCTION_SETS.items():
        for source in sorted(NATIVE.rglob("*.cpp")):
            name = f"{processor}-{source.relative_to(NATIVE)}"
            if source.is_relative_to(NATIVE / "kernels"):
                for isa, flags in sets.items():
                    flags = [*flags, f"-DLAMINA_ISA={isa}", f"-DLAMINA_ISA_{isa.upper()}"]
                    yield pytest.param(processor, source, flags, id=f"{name}-{isa}")
            else:
                flags = [f"-DLAMINA_HAS_{isa.upper()}" for isa in sets]
                yield pytest.param(processor, source, flags, id=name)


@pytest.mark.parametrize(("processor", "source", "flags"), list(compilations()))
def test_a_source_compiles_without_warnings(tmp_path, processor, source, flags):
    # NumPy's headers may be configured for Linux, which has this one in another place.
    (tmp_path / "endian.h").write_text("#include <machine/endian.h>\n")
    headers = [f"-isystem{folder}" for folder in (*HEADERS, tmp_path)]
    command = [sys.executable, "-m", "ziglang", "c++", "-target", f"{processor}-macos.11.0"]
    # With -fsyntax-only alone, Zig would go on to build libc++ and link.
    command += ["-E", "-Xclang", "-fsyntax-only", "-std=c++20", "-Wall", "-Wextra", "-Werror"]
    command += [f"-I{NATIVE}", *headers, *flags, source]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
