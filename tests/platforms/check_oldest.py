"""Some tests of each extra, on the oldest versions that it and the core allow: `make oldest`."""

import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

import lamina
from lamina import _native

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
EXTRAS = {name: needs for name, needs in PROJECT["optional-dependencies"].items() if name != "all"}

# For each extra: what else its tests import, and pytest's arguments.
SELECTIONS = {
    # pandas 3 warns of an old pyarrow. An old imagecodecs reads 12 bits, but cannot write them.
    "data": (
        "openpyxl pandas<3 polars scipy",
        "tests/data/tables tests/data/test_images.py "
        "--deselect tests/data/test_images.py::test_other_layouts_of_deep_images",
    ),
    "hub": ("pillow scipy", "tests/formats/hub/test_resnet.py"),
    "jax": ("optax", "tests/backends/jax_backend/test_resident.py"),
    "keras": ("", "tests/formats/keras/test_keras_models.py"),
    "onnx": ("onnxruntime scipy", "tests/formats/test_onnx.py"),
    "ray": ("", "tests/distributed/test_local.py -k test_it_"),
    "report": ("", "tests/training/report/test_report.py"),
    "serve": ("", "tests/serving/test_server.py -k test_a_"),
    # Its oldest release gives pytest a generator of checks, which the newest pytest deprecates.
    "sklearn": ("pandas", "tests/sklearn -W ignore::pytest.PytestDeprecationWarning"),
    "tensorboard": ("", "tests/training/listeners/test_tensorboard.py"),
    "text": ("", "tests/data/texts/test_schema.py"),
    "torch": ("", "tests/conformance/test_pytorch.py -k Convolutional"),
}


def run(*command, **variables):
    inherited = {name: text for name, text in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(
        command, cwd=ROOT, env=inherited | variables, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout[-8000:] + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def package(tmp_path_factory):
    """A folder with the package and its compiled extension, and nothing else."""
    folder = tmp_path_factory.mktemp("package")
    shutil.copytree(Path(lamina.__file__).parent, folder / "lamina")
    shutil.copy(_native.__file__, folder / "lamina")
    return folder


@pytest.mark.parametrize("extra", EXTRAS)
def test_the_oldest_versions_are_enough(tmp_path, package, extra):
    python, pins = tmp_path / "env/bin/python", tmp_path / "pins.txt"
    uv, into = (sys.executable, "-m", "uv", "pip"), ("--python", python)
    install = (*uv, "install", *into, "--only-binary", ":all:")
    others, selection = SELECTIONS[extra]
    run(sys.executable, "-m", "venv", "--without-pip", tmp_path / "env")
    run(*install, "--resolution", "lowest-direct", *PROJECT["dependencies"], *EXTRAS[extra])
    pins.write_text(run(*uv, "freeze", *into))
    print(pins.read_text())
    run(*install, "--constraints", pins, "pytest", "pytest-xdist", "hypothesis", *others.split())
    tests = (python, "-m", "pytest", "-q", "--tb=short", *selection.split())
    run(*tests, PYTHONPATH=str(package), ORT_DISABLE_TELEMETRY="1", LAMINA_ORACLES="1")
