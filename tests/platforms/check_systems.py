"""Builds for macOS and Windows on Linux, and runs the latter under Wine. See `make platforms`."""

import os
import platform
import shlex
import shutil
import struct
import sys

import numpy as np
import pytest
from platforms import windows
from platforms.cross import ROOT, build_for_macos, run

RESULTS = ROOT / "tests/platforms/results.py"
UNDER_WINE = "tests/backends/native tests/memory tests/test_atomic.py tests/formats tests/cli"
# As a share of an array's largest element. Compilers differ in which operations they fuse.
TOLERANCE = {"float32": 1e-4, "float64": 1e-12}


def require(program):
    if not shutil.which(program):
        pytest.skip(f"needs {program}")


@pytest.mark.parametrize(("processor", "code"), [("aarch64", 0x0100000C), ("x86_64", 0x01000007)])
def test_it_links_for_macos(processor, code):
    binary = build_for_macos(ROOT / f"build/macos-{processor}", processor).read_bytes()
    assert struct.unpack_from("<II", binary) == (0xFEEDFACF, code)
    assert b"PyInit__native" in binary
    assert (b"neon\0" in binary) == (processor == "aarch64")


@pytest.fixture(scope="module")
def extension():
    require("micromamba")
    return windows.build_for_windows()


@pytest.fixture
def wine_python(extension):
    require("wine")
    if platform.machine() != "x86_64":
        pytest.skip("needs an x86-64 processor")
    return windows.wine_python


def test_it_links_for_windows(extension):
    binary = extension.read_bytes()
    (header,) = struct.unpack_from("<I", binary, 0x3C)
    assert struct.unpack_from("<4sH", binary, header) == (b"PE\0\0", 0x8664)


def test_windows_computes_what_linux_does(wine_python, tmp_path):
    run(sys.executable, RESULTS, tmp_path / "linux.npz")
    wine_python(RESULTS, tmp_path / "windows.npz")
    with np.load(tmp_path / "linux.npz") as expected, np.load(tmp_path / "windows.npz") as found:
        assert found["cores"] == expected["cores"]
        assert list(found["caches"][:2]) == list(expected["caches"][:2])
        for key in sorted(set(expected) - {"cores", "caches"}):
            allowed = TOLERANCE[key.split()[1]] * np.abs(expected[key]).max()
            np.testing.assert_allclose(found[key], expected[key], 0, allowed, err_msg=key)


def test_the_suite_passes_under_wine(wine_python, capsys):
    tests = shlex.split(os.environ.get("LAMINA_WINE_TESTS", UNDER_WINE))
    report = wine_python("-m", "pytest", "-q", "-o", f"cache_dir={windows.FOLDER}/cache", *tests)
    with capsys.disabled():
        print(report)  # With what it skipped.
