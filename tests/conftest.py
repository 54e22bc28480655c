import os
import signal
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

# Read when JAX starts, so that tests can share a batch between devices with no GPU.
os.environ.setdefault("JAX_NUM_CPU_DEVICES", "3")
# Or importing ONNX Runtime would report to its makers.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")


def pytest_configure(config):
    config.addinivalue_line("markers", "posix: needs forks, named pipes or POSIX's signals")


def pytest_runtest_setup(item):
    if sys.platform == "win32" and item.get_closest_marker("posix"):
        pytest.skip("needs a POSIX system")


@pytest.fixture
def symlinks(tmp_path_factory):
    """On Windows they take a privilege, and Wine only pretends to make them."""
    link = tmp_path_factory.mktemp("symlinks") / "link"
    with suppress(OSError):
        link.symlink_to(__file__)
    if not link.is_symlink():
        pytest.skip("cannot make symbolic links")


@pytest.fixture(autouse=True)
def interruptible():
    """A shell starts its background jobs deaf to Ctrl-C."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.fixture(scope="session")
def shared():
    """The folder of reference data beside the checkout, which is not part of the project."""
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not (folder / "dl4j").is_dir():
        pytest.skip("the reference data in ../shared is absent")
    return folder


@pytest.fixture
def rng():
    return np.random.default_rng(0)
