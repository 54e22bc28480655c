"""Builds the extension for other systems, by CMakeLists.txt and with Zig's Clang."""

import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import nanobind
import ziglang

ROOT = Path(__file__).parents[2]
ZIG = Path(ziglang.__file__).with_name("zig")


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", **options)
    assert done.returncode == 0, done.stdout[-20000:] + done.stderr[-20000:]
    return done.stdout


def script(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/usr/bin/env bash\n{text}\n", "utf-8")
    path.chmod(0o755)
    return path


def build(folder, target, link_options, replaced, **settings):
    """Puts the package in `folder / "site"`, and returns its extension.

    The linker also gets the `link_options`, and those that match a pattern in `replaced` change.
    CMake's probes are not linked, as Zig would build libc++ once more for their options.
    """
    zig = shlex.quote(str(ZIG))
    edits = "".join(f'  set -- "${{@/#{old}/{new}}}"\n' for old, new in replaced.items())
    compiler = (
        '[[ $* == *CMakeCXXCompilerId* ]] && set -- -c "$@"\n'
        f'if [[ " $* " != *" -c "* ]]; then\n{edits}  set -- {link_options} "$@"\nfi\n'
        f'exec {zig} c++ -target {target} -g0 "$@"'
    )
    settings |= {
        "CMAKE_CXX_COMPILER": script(folder / "c++", compiler),
        "CMAKE_AR": script(folder / "ar", f'exec {zig} ar "$@"'),
        "CMAKE_RANLIB": script(folder / "ranlib", f'exec {zig} ranlib "$@"'),
        "CMAKE_STRIP": "",
        "CMAKE_TRY_COMPILE_TARGET_TYPE": "STATIC_LIBRARY",
        "CCACHE": "OFF",  # Zig has a cache of its own.
    }
    options = [f"-D{name}={value}" for name, value in settings.items()]
    options += shlex.split(os.environ.get("CMAKE_ARGS", ""))
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    stage = ROOT / "tests/platforms/stage.sh", folder, sys.executable, "-GNinja", *options
    run(*stage, cwd=ROOT, env=os.environ | {"PATH": path})
    (extension,) = (one for one in folder.glob("site/lamina/_native.*") if one.suffix != ".pyi")
    return extension


def build_for_macos(folder, processor):
    """The headers of Python and NumPy are this system's, whose types have the same sizes."""
    folder.mkdir(parents=True, exist_ok=True)
    if not (endian := folder / "endian.h").exists():
        endian.write_text("#include <machine/endian.h>\n", "utf-8")
    # nanobind gives Apple's linker a file of the names that Python will supply. Zig's linker gets
    # a library of them instead, so that any other undefined name is still an error.
    words = Path(nanobind.cmake_dir(), "darwin-ld-cpython.sym").read_text("utf-8").split()
    names = ", ".join(word for word in words if word != "-U")
    targets = "[x86_64-macos, arm64-macos]"
    (stub := folder / "python.tbd").write_text(
        f"--- !tapi-tbd\ntbd-version: 4\ntargets: {targets}\ninstall-name: libpython.dylib\n"
        f"exports:\n  - targets: {targets}\n    symbols: [{names}]\n...\n",
        "utf-8",
    )
    return build(
        folder,
        f"{processor}-macos.11.0",
        "-O3 -fPIC",
        {"-Wl,@*.sym": stub, "-bundle": "-shared", "-Wl,-[xS]": "-g0"},
        CMAKE_SYSTEM_NAME="Darwin",
        CMAKE_CXX_FLAGS=f"-idirafter {folder}",
        CMAKE_INSTALL_NAME_TOOL=shutil.which("true"),
        SKBUILD_SOABI=f"cpython-3{sys.version_info.minor}-darwin",
    )
