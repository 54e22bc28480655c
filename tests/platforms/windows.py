"""A Windows Python from conda-forge, Lamina built for it, and Wine to run both."""

import os
import subprocess
import sys
from pathlib import PureWindowsPath

from platforms.cross import ROOT, ZIG, build, run

FOLDER = ROOT / "build/windows"
PYTHON = FOLDER / "python"
TARGET = "x86_64-windows-gnu"
MINOR = sys.version_info.minor
EXTRAS = "data", "hub", "keras", "onnx", "report", "serve", "sklearn", "text"
FOR_TESTS = "hypothesis jsonschema ml-dtypes onnxruntime openpyxl pandas pytest pytest-xdist"


def install():
    packages, stamp = PYTHON / "Lib/site-packages", FOLDER / "python.stamp"
    if not (PYTHON / "python.exe").exists():
        channel = "--override-channels", "--channel=conda-forge", "--platform=win-64"
        run("micromamba", "create", "--yes", "--prefix", PYTHON, *channel, f"python=3.{MINOR}")
    if not stamp.exists() or stamp.stat().st_mtime < (ROOT / "pyproject.toml").stat().st_mtime:
        run(
            *(sys.executable, "-m", "uv", "pip", "install", "--python", sys.executable),
            *("--target", packages, "--python-platform=windows", "--only-binary=:all:"),
            *("--requirements", ROOT / "pyproject.toml", *(f"--extra={one}" for one in EXTRAS)),
            *FOR_TESTS.split(),
        )
        (packages / "lamina.pth").write_text("../../../site\n", "utf-8")
        source, library = ROOT / "tests/platforms/process_prng.c", PYTHON / "bcryptprimitives.dll"
        run(ZIG, "cc", "-target", TARGET, "-g0", "-shared", source, "-ladvapi32", "-o", library)
        stamp.touch()


def build_for_windows():
    install()
    return build(
        FOLDER,
        TARGET,
        "",
        {"-O3": "-g0"},
        CMAKE_SYSTEM_NAME="Windows",
        Python_INCLUDE_DIR=PYTHON / "include",
        Python_LIBRARY=PYTHON / f"libs/python3{MINOR}.lib",
        Python_NumPy_INCLUDE_DIR=PYTHON / "Lib/site-packages/numpy/_core/include",
        SKBUILD_SOABI=f"cp3{MINOR}-win_amd64",
        NB_SUFFIX=f".cp3{MINOR}-win_amd64.pyd",
    )


def wine_python(*arguments):
    """Runs the Windows Python in the checkout, and returns what it printed."""
    # Python's settings are for the Linux one, and Windows refuses the longest timeouts.
    inherited = (name for name in os.environ if "PYTHON" not in name and "TIMEOUT" not in name)
    environment = {name: os.environ[name] for name in inherited} | {
        "WINEPREFIX": str(FOLDER / "wine"),
        "WINEDEBUG": "-all",
        # No downloads, dialogs or menu entries. Wine's own C library lacks functions of NumPy's.
        "WINEDLLOVERRIDES": "mscoree,mshtml,winemenubuilder.exe,winedbg.exe=;ucrtbase=n,b",
        "WINEPATH": str(PureWindowsPath("Z:", PYTHON / "Library/bin")),
        "DISPLAY": "",
        "HF_HUB_DISABLE_SYMLINKS": "1",  # Wine only pretends to make them.
    }
    if not (FOLDER / "wine/system.reg").exists():
        run(
            "wine",
            "reg",
            "add",
            r"HKCU\Software\Wine",
            "/v",
            "Version",
            "/d",
            "win10",
            env=environment,
        )
    command = "wine", PYTHON / "python.exe", *arguments
    return run(*command, cwd=ROOT, env=environment, stdin=subprocess.PIPE)
