"""The wheel, the sdist and a git URL, each installed as a user would. `make packages` runs this."""

import os
import platform
import shutil
import subprocess
import sys
import tarfile
import tomllib
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
FIRST_USE = Path(__file__).with_name("first_use.py")
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]

# For each extra, something that needs it.
USES = {
    "data": "lm.data.table('rows.csv', 'b')",
    "hub": "lm.pretrained('some/model')",
    "jax": "lm.Sequential([lm.Output(2)], input=3, backend='jax').predict([[1, 2, 3]])",
    "keras": "open('net.h5', 'wb').write(b'\\x89HDF' + bytes(99)); lm.load('net.h5')",
    "onnx": "lm.Sequential([lm.Output(2)], input=3).export('net.onnx')",
    "ray": "lm.Ray(2)",
    "report": "lm.Report('report.html')",
    "serve": "from lamina.cli.commands.serve import serve; serve('model.lamina')",
    "sklearn": "lm.sklearn",
    "tensorboard": "lm.TensorBoard('logs')",
    "text": "lm.data.text(['a b', 'c d'])",
    "torch": "lm.from_torch(None, None)",
}


class Outside:
    """A folder outside the checkout, in which commands see nothing of it."""

    def __init__(self, folder):
        self.folder = folder
        self.variables = {name: text for name, text in os.environ.items() if name != "PYTHONPATH"}

    def run(self, *command, status=0):
        done = subprocess.run(
            command, cwd=self.folder, env=self.variables, capture_output=True, text=True
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done.stderr if status else done.stdout

    def new_python(self, name):
        self.run(sys.executable, "-m", "venv", "--without-pip", name)
        return self.folder / name / "bin/python"

    def install(self, python, *arguments):
        self.run(sys.executable, "-m", "pip", "--python", python, "install", *arguments)


def tracked(*folders):
    listing = subprocess.check_output(["git", "ls-files", *folders], cwd=ROOT, text=True)
    return set(listing.splitlines())


@pytest.fixture(scope="module")
def outside(tmp_path_factory):
    return Outside(tmp_path_factory.mktemp("outside"))


@pytest.fixture(scope="module")
def dist(outside):
    """The sdist, and the wheel that is built from it."""
    outside.run(sys.executable, "-m", "uv", "build", "--python", sys.executable, "-o", "dist", ROOT)
    return outside.folder / "dist"


@pytest.fixture(scope="module")
def wheel(dist):
    return next(dist.glob("*.whl"))


@pytest.fixture(scope="module")
def sdist(dist):
    return next(dist.glob("*.tar.gz"))


@pytest.fixture(scope="module")
def git_url():
    """Of the last commit."""
    return f"git+{ROOT.as_uri()}"


@pytest.fixture(scope="module")
def python(outside, wheel):
    """An interpreter with the wheel and its core dependencies."""
    python = outside.new_python("core")
    outside.install(python, wheel)
    return python


def test_the_wheel_is_small_and_holds_the_package_and_nothing_else(wheel):
    assert wheel.stat().st_size < 10e6
    with zipfile.ZipFile(wheel) as archive:
        names = {name for name in archive.namelist() if not name.endswith("/")}
    (extension,) = (name for name in names if name.endswith(".so"))
    records = {name for name in names if ".dist-info/" in name}
    assert extension.startswith("lamina/_native.")
    assert names - records - {extension} == {name.removeprefix("src/") for name in tracked("src")}
    assert {"lamina/py.typed", "lamina/_native.pyi", "lamina/training/report/page.html"} <= names
    assert any(name.endswith("/licenses/LICENSE") for name in records)


def test_the_sdist_holds_the_repository_and_nothing_else(sdist):
    with tarfile.open(sdist) as archive:
        names = {member.name.partition("/")[2] for member in archive if member.isfile()}
    assert names == tracked() | {"PKG-INFO"}


@pytest.mark.parametrize("source", ["wheel", "sdist", "git_url"])
def test_it_installs_trains_and_predicts(outside, source, request):
    python = outside.new_python(source)
    outside.install(python, request.getfixturevalue(source))
    outside.run(python, "-W", "error", FIRST_USE)
    assert "predict" in outside.run(python.with_name("lamina"), "--help")


def test_the_oldest_dependencies_allowed_are_enough(outside, wheel):
    python = outside.new_python("oldest")
    oldest = ("--python", python, "--resolution", "lowest-direct", "--only-binary", ":all:")
    outside.run(sys.executable, "-m", "uv", "pip", "install", *oldest, *PROJECT["dependencies"])
    outside.install(python, "--no-deps", wheel)
    outside.run(python, "-W", "error", FIRST_USE)
    assert "layer_options" in outside.run(python.with_name("lamina"), "schema")


def test_the_package_and_its_metadata_give_one_version(outside, python, wheel):
    version = outside.run(python, "-c", "import lamina; print(lamina.__version__)").strip()
    assert wheel.name.startswith(f"lamina-{version}-")


@pytest.mark.parametrize("extra", sorted(PROJECT["optional-dependencies"].keys() - {"all"}))
def test_a_missing_extra_names_its_install_command(outside, python, extra):
    (outside.folder / "rows.csv").write_text("a,b\n1,2\n")
    error = outside.run(python, "-c", f"import lamina as lm; {USES[extra]}", status=1)
    assert f'pip install ".[{extra}]"' in error.splitlines()[-1]


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the wheel is not for x86-64")
@pytest.mark.skipif(not shutil.which("qemu-x86_64"), reason="qemu-user is not installed")
@pytest.mark.parametrize(
    ("processor", "sets"), [("Nehalem", ["portable"]), ("Haswell", ["avx2", "portable"])]
)
def test_the_wheel_runs_on_older_processors(outside, python, processor, sets):
    assert outside.run("qemu-x86_64", "-cpu", processor, python, FIRST_USE).split() == sets
