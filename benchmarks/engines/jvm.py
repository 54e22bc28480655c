"""Building the Java program that runs DL4J, with the native library that suits the processor."""

import os
import platform
import shutil
import subprocess
from functools import cache
from pathlib import Path

VERSION = "1.0.0-M2.1"
_PROJECT = Path(__file__).with_name("dl4j_peer")
_CLASSPATH = _PROJECT / "target" / "classpath"
_SYSTEMS = {"Linux": "linux", "Darwin": "macosx", "Windows": "windows"}
_MACHINES = {"AMD64": "x86_64", "aarch64": "arm64"}


def vectors() -> str:
    """The widest instruction set that ND4J has a build for: "avx512", "avx2" or ""."""
    path = Path("/proc/cpuinfo")
    flags = path.read_text().split() if path.exists() else []
    return "avx512" if "avx512vl" in flags else "avx2" if "avx2" in flags else ""


@cache
def build() -> str | None:
    """Builds the program. Returns the reason, if that cannot be done."""
    if not (shutil.which("java") and (maven := shutil.which("mvn"))):
        return "it needs a JDK 17 and Maven"
    machine = _MACHINES.get(platform.machine(), platform.machine())
    properties = {
        "dl4j.version": VERSION,
        "platform": f"{_SYSTEMS.get(platform.system())}-{machine}",
        "extension": vectors() and f"-onednn-{vectors()}",
        "mdep.outputFile": _CLASSPATH,
    }
    command = [maven, "--quiet", "--batch-mode", "compile", "dependency:build-classpath"]
    command += [f"-D{name}={value}" for name, value in properties.items()]
    built = subprocess.run(command, cwd=_PROJECT, capture_output=True, text=True)
    return f"Maven failed: {built.stdout[:400].strip()}" if built.returncode else None


def command() -> list[str]:
    """What starts the program, once it is built."""
    path = os.pathsep.join([str(_PROJECT / "target" / "classes"), _CLASSPATH.read_text()])
    # With no limit on resident memory, JavaCPP does not read it from /proc at each allocation.
    limits = [f"-Dorg.bytedeco.javacpp.{name}=0" for name in ("maxbytes", "maxphysicalbytes")]
    return ["java", "-XX:+UseParallelGC", "-Xms1g", *limits, "-cp", path, "Peer"]
