"""Runs DL4J, and keeps what it computed in `recorded.tar.xz`.

`python tests/conformance/record.py` makes that archive again. It needs a JDK 17 and Maven.
"""

import io
import os
import subprocess
import tarfile
import tempfile
import zipfile
from pathlib import Path

JUDGE = Path(__file__).with_name("judge")
RECORDED = Path(__file__).with_name("recorded.tar.xz")


def judge(*arguments):
    """Build the Java program, and run it with these arguments."""
    build = ["compile", "dependency:build-classpath", "-Dmdep.outputFile=target/classpath"]
    subprocess.run(["mvn", "--quiet", "--batch-mode", *build], cwd=JUDGE, check=True)
    path = os.pathsep.join(["target/classes", (JUDGE / "target/classpath").read_text()])
    java = [
        "java",
        "-XX:TieredStopAtLevel=1",
        "-XX:+UseSerialGC",
        "-cp",
        path,
        "judge.Judge",
        *map(str, arguments),
    ]
    subprocess.run(java, cwd=JUDGE, check=True, env=os.environ | {"OMP_NUM_THREADS": "1"})


def pack(folder):
    """Make the archive from a folder of cases. The same cases give the same bytes."""
    with tarfile.open(RECORDED, "w:xz", format=tarfile.USTAR_FORMAT, preset=9) as archive:
        for file in sorted(Path(folder).glob("*/*")):
            data = _unpacked(file) if file.suffix == ".zip" else file.read_bytes()
            entry = tarfile.TarInfo(f"{file.parent.name}/{file.name}")
            entry.size = len(data)
            archive.addfile(entry, io.BytesIO(data))


def _unpacked(file):
    """The same zip without compression, so that xz finds what the models have in common."""
    plain = io.BytesIO()
    with zipfile.ZipFile(file) as source, zipfile.ZipFile(plain, "w") as target:
        for name in source.namelist():
            target.writestr(zipfile.ZipInfo(name), source.read(name))
    return plain.getvalue()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        judge("build", scratch)
        pack(scratch)
